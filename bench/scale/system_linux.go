package main

import (
	"io/fs"
	"syscall"
)

func freeDisk(dir string) (float64, error) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(dir, &stat)
	return float64(stat.Bavail) * float64(stat.Bsize), err
}

// allocated counts blocks, as a file may reserve space beyond its length.
func allocated(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// childAttributes make a broker die with us, and keep a Ctrl-C from reaching it first.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
