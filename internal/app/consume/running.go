package consume

import (
	"encoding/json"
	"os"
	"slices"
	"time"
)

const (
	// A change is reported after at most reportGap, and everything again after reportAgain, in case the server was replaced.
	reportGap, reportAgain = 25 * time.Millisecond, time.Second
	// maxReportedRows keeps a report within the longest line that the server takes.
	maxReportedRows = 400
)

// report is what the worker has last told the mount of its commands, for the group's running.
type report struct {
	file file // nil while there are none
	rows []reportedRow
	at   time.Time
}

type reportedRow struct {
	Partition, PID, Attempt int
	First, Last, Started    int64
}

// reportRunning returns when to call it again, if nothing else happens. No trouble with the report is worth stopping a job for.
func (w *worker) reportRunning() (again time.Time) {
	r := &w.report
	if len(w.running) == 0 || w.opts.Source != nil { // without a mount, nobody could read it
		r.close()
		return time.Time{}
	}
	if again = r.at.Add(reportGap); time.Now().Before(again) {
		return again
	}
	rows := []reportedRow{}
	for _, a := range w.running {
		for _, partition := range a.in.offsets.partitions() {
			if offsets, pid := a.in.offsets[partition], int(a.pid.Load()); pid != 0 && len(rows) < maxReportedRows {
				rows = append(rows, reportedRow{partition, pid, a.number(), offsets.first, offsets.last, a.started.UnixMilli()})
			}
		}
	}
	if len(rows) == 0 && r.file == nil {
		return time.Time{} // the first process id wakes the worker
	}
	if again = r.at.Add(reportAgain); slices.Equal(rows, r.rows) && time.Now().Before(again) {
		return again
	}
	var err error
	if r.file == nil {
		r.file, err = w.group.files.open(w.group.file("worker"), os.O_WRONLY)
	}
	if err != nil {
		r.file = nil
	} else if json.NewEncoder(r.file).Encode(rows) != nil {
		r.close()
	}
	r.rows, r.at = rows, time.Now()
	return r.at.Add(reportAgain)
}

func (r *report) close() {
	if r.file != nil {
		_ = r.file.Close() // the rows go with it
	}
	r.file, r.rows = nil, nil
}
