//go:build race

package crashtest_test

// The race detector makes a seed about twenty times as slow.
const usualSeeds, cutsPerStep = 4, 1
