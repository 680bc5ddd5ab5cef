package table

import "github.com/weir/weir/internal/algo"

// Bar notes that key is refused until the given time, or with 0 that it is not. It is for a table
// that holds nothing else. If there is no room, the note is not kept.
func (l *Label) Bar(key string, now, until algo.Micros) {
	l.Tend(now)
	p := l.Place(key)
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.buckets.find(p.hash)
	if p.Advance(now); s == nil && until > now && p.room(l.rule, p.buckets.cost()) {
		s = claim(p.Shard, &p.buckets, p.hash, l)
	}
	if s != nil {
		s.until = until
	}
}

// Barred returns the time that Bar last noted for key, or 0.
func (l *Label) Barred(key string) algo.Micros {
	p := l.Place(key)
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.buckets.find(p.hash); s != nil {
		return s.until
	}
	return 0
}
