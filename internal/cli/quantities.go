package cli

import "fmt"

const millisPerDay = 24 * 60 * 60 * 1000

// decimalBytes gives a size to three figures, in the units that disks are sold in.
func decimalBytes(size float64) string {
	units := []string{"B", "KB", "MB", "GB", "TB", "PB", "EB"}
	for len(units) > 1 && size >= 999.5 {
		size, units = size/1000, units[1:]
	}
	return fmt.Sprintf("%.3g %s", size, units[0])
}

type unit struct {
	name string
	size int64
}

// exactTime and exactBytes give a setting as it could be typed, in the largest unit that divides it.
func exactTime(millis int64) string {
	return exact(millis, "ms", []unit{{"d", millisPerDay}, {"h", 60 * 60 * 1000}, {"m", 60 * 1000}, {"s", 1000}})
}

func exactBytes(size int64) string {
	return exact(size, "B", []unit{
		{"TB", 1e12}, {"TiB", 1 << 40}, {"GB", 1e9}, {"GiB", 1 << 30}, {"MB", 1e6}, {"MiB", 1 << 20}, {"KB", 1e3}, {"KiB", 1 << 10},
	})
}

func exact(n int64, smallest string, larger []unit) string {
	for _, u := range larger {
		if n != 0 && n%u.size == 0 {
			return fmt.Sprint(n/u.size, u.name)
		}
	}
	return fmt.Sprint(n, smallest)
}
