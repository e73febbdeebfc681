package record

// WaitingRun is messages that wait for the same millisecond, its Due. Each
// slot has the state that its message takes then.
type WaitingRun struct {
	Run
	Transient bool
}

// Place returns where the run stands among those that wait.
func (r WaitingRun) Place() Due { return Due{At: r.Due, Run: r.Last()} }

// AppendWhole appends the length of the marks, the marks and the entries.
func (r Run) AppendWhole(dst []byte) []byte {
	marks := AppendMarks(nil, r.Slots, r.Due)
	dst = appendCounted(dst, marks)
	return r.AppendEntries(dst)
}

// ParseWholeRun reads what AppendWhole wrote. The messages are views into b.
func ParseWholeRun(b []byte) (Run, error) {
	in := reader{rest: b}
	marks := in.counted()
	r, err := ParseRun(in.rest)
	if err == nil {
		err = r.ApplyMarks(marks)
	}
	return r, err
}
