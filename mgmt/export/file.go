package export

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"iter"
	"slices"

	"github.com/leveret/leveret/amqp"
)

// File is an export that has yet to be written. It needs no lock, and does not follow later changes.
type File struct {
	scope    Scope
	document Document // without its bindings
	bindings []*bindingList
}

const (
	writeBufferSize = 64 << 10
	// entryMemory is about what an entry of the document takes, with what only it refers to.
	entryMemory = 400
	// bindingMemory is that of a reference. The binding itself is the vhost's.
	bindingMemory = 8
)

// Memory returns about how many bytes the file holds until it is written.
func (f *File) Memory() int64 {
	d := &f.document
	entries := len(d.LeftOut) + len(d.Users) + len(d.VHosts) + len(d.Permissions) + len(d.TopicPermissions) +
		len(d.Parameters) + len(d.GlobalParameters) + len(d.Policies) + len(d.Queues) + len(d.Exchanges)
	total := writeBufferSize + entries*entryMemory
	for _, list := range f.bindings {
		total += cap(list.bindings) * bindingMemory
	}
	return int64(total)
}

// Write gives w what a json.Encoder would of the whole Document, a little at a time.
func (f *File) Write(w io.Writer) error {
	out := &jsonWriter{to: bufio.NewWriterSize(w, writeBufferSize)}
	out.encoder = json.NewEncoder(&out.encoded)
	out.value(&f.document.preamble, "}\n") // which leaves the object open
	writeSection(out, "queues", slices.Values(f.document.Queues))
	writeSection(out, "exchanges", slices.Values(f.document.Exchanges))
	writeSection(out, "bindings", f.allBindings)
	out.text("}\n")
	if out.err != nil {
		return out.err
	}
	return out.to.Flush()
}

func (f *File) allBindings(yield func(binding) bool) {
	for _, list := range f.bindings {
		for _, ref := range list.bindings {
			e := list.entry(ref)
			if f.scope.VHost != "" {
				e.VHost = ""
			}
			if f.scope.ForRabbitMQ {
				e.Arguments = keepIf(e.Arguments, func(f *amqp.Field) bool { return !hasNull(f.Value) })
			}
			if !yield(e) {
				return
			}
		}
	}
}

func writeSection[E entry](out *jsonWriter, name string, entries iter.Seq[E]) {
	out.text(`,"` + name + `":[`)
	separator := ""
	var e E // one for all, as it escapes
	for e = range entries {
		out.text(separator)
		out.value(&e, "\n")
		if out.err != nil {
			return
		}
		separator = ","
	}
	out.text("]")
}

// jsonWriter does nothing after its first error.
type jsonWriter struct {
	to      *bufio.Writer
	encoder *json.Encoder
	encoded bytes.Buffer
	err     error
}

func (w *jsonWriter) text(s string) {
	if w.err == nil {
		_, w.err = w.to.WriteString(s)
	}
}

// value leaves out the given end of what the encoder makes.
func (w *jsonWriter) value(v any, end string) {
	w.encoded.Reset()
	if w.err == nil {
		w.err = w.encoder.Encode(v)
	}
	if w.err == nil {
		_, w.err = w.to.Write(bytes.TrimSuffix(w.encoded.Bytes(), []byte(end)))
	}
}
