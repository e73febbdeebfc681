//go:build !linux

package main

import (
	"errors"
	"io/fs"
	"syscall"
)

func freeDisk(string) (float64, error) {
	return 0, errors.New("measuring a broker's process needs Linux")
}

func allocated(info fs.FileInfo) int64 { return info.Size() }

func childAttributes() *syscall.SysProcAttr { return nil }
