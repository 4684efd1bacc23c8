//go:build !crashpoints

// Package crash lets a test kill jobd at a named step. Only a build with the tag crashpoints does so.
package crash

// Point marks a step.
func Point(string) {}
