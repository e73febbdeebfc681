//go:build race

package cluster

// The race detector makes a seed several times as slow.
const usualSeeds = 12
