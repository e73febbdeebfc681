package mgmt

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/leveret/leveret/mgmt/export"
	"github.com/leveret/leveret/mgmt/internal/preview"
)

// difference is the answer to an import's dry run.
type difference struct {
	export.Report
	// Effects are those of the file's policies on the queues and exchanges that are there already.
	Effects     []preview.Preview `json:"policy_effects"`
	Fingerprint string            `json:"fingerprint"`
}

// fingerprint stands for a difference. Its counts are apart from its digest, as an import may do less than was shown.
type fingerprint struct {
	digest uint64
	// The messages of a queue that would expire count as both destroyed and removed.
	destroyed, removed int64
	startedLinks       int
}

const fingerprintFormat = "%016x-%d-%d-%d"

func (f fingerprint) String() string {
	return fmt.Sprintf(fingerprintFormat, f.digest, f.destroyed, f.removed, f.startedLinks)
}

func (r *request) difference(report export.Report) (difference, fingerprint, error) {
	d := difference{Report: report, Effects: []preview.Preview{}}
	f := fingerprint{startedLinks: report.StartedLinks}
	digested := slices.Clone(report.Digest)
	for _, name := range slices.Sorted(maps.Keys(report.Policies)) {
		v := r.api.Topology.VHost(name)
		if v == nil {
			continue
		}
		p, err := preview.Policies(v, preview.Act{Set: report.Policies[name], Rewired: report.Rewired[name]}, r.forecast)
		if err != nil {
			return d, f, err
		}
		d.Effects = append(d.Effects, p)
		digested = binary.BigEndian.AppendUint64(digested, p.Digest)
		f.destroyed += p.Loss.Destroyed + p.Loss.InExpiringQueues
		f.removed += p.Loss.AtOnce() + p.Loss.InExpiringQueues
	}
	sum := sha256.Sum256(digested)
	f.digest = binary.BigEndian.Uint64(sum[:])
	d.Fingerprint = f.String()
	return d, f, nil
}

// expect approves an import that has the difference which a dry run showed, and removes and starts no more.
func (r *request) expect(text string) func(export.Report) error {
	return func(report export.Report) error {
		var shown fingerprint
		if _, err := fmt.Sscanf(text, fingerprintFormat, &shown.digest, &shown.destroyed, &shown.removed, &shown.startedLinks); err != nil {
			return export.ErrOtherDifference
		}
		_, now, err := r.difference(report)
		switch {
		case err != nil:
			return err
		case now.digest != shown.digest:
			return export.ErrOtherDifference
		case now.destroyed > shown.destroyed:
			return fmt.Errorf("%w: it would destroy %d messages now, not %d", export.ErrOtherDifference, now.destroyed, shown.destroyed)
		case now.removed > shown.removed:
			return fmt.Errorf("%w: it would remove %d messages now, not %d", export.ErrOtherDifference, now.removed, shown.removed)
		case now.startedLinks > shown.startedLinks:
			return fmt.Errorf("%w: it would start links that were shown as paused", export.ErrOtherDifference)
		}
		return nil
	}
}
