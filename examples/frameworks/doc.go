// Package frameworks shows Weir's middleware in net/http, chi, gin, echo, connect-go and Fiber. It is
// a module of its own, so that Weir depends on none of them.
package frameworks
