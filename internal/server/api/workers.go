package api

import (
	"sync"
	"sync/atomic"
)

// sideBySide calls task for 0 to n-1, and no call that blocks holds up another. Each goroutine starts one
// more, and then takes tasks until none is left. So tasks that never block need only a few goroutines.
func sideBySide(n int, task func(i int)) {
	var taken atomic.Int64
	var running sync.WaitGroup
	running.Add(n)
	var work func()
	work = func() {
		i := int(taken.Add(1)) - 1
		if i < n-1 {
			checkWorkers.start(work)
		}
		for ; i < n; i = int(taken.Add(1)) - 1 {
			task(i)
			running.Done()
		}
	}
	work()
	running.Wait()
}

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
