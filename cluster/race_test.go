//go:build race

package cluster

// The race detector makes a seed about twenty times as slow.
const usualSeeds = 4
