package api

import "sync/atomic"

const maxIdleWorkers = 1024

// workers runs tasks side by side, on goroutines that are kept for later ones.
// A new goroutine for each check would spend a third of its time growing its stack.
type workers struct {
	tasks chan func()
	idle  atomic.Int32
}

var checkWorkers = workers{tasks: make(chan func())}

func (w *workers) start(task func()) {
	select {
	case w.tasks <- task:
	default:
		go w.work(task)
	}
}

func (w *workers) work(task func()) {
	for {
		task()
		if w.idle.Add(1) > maxIdleWorkers {
			w.idle.Add(-1)
			return
		}
		task = <-w.tasks
		w.idle.Add(-1)
	}
}
