package override

// A Table is the overrides in force.
type Table struct{}
