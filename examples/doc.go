// Package examples holds policies to copy, one a directory. Its tests run each
// through the weir binary. docs/examples.md describes them.
package examples
