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
