//go:build !race

package crashtest_test

const usualSeeds, cutsPerStep = 40, 4
