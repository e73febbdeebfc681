package mesh

import "fmt"

// Level says what the members of a cluster may send and store. It never falls.
type Level uint8

const (
	// FirstLevel is that of the first release, whose nodes name none.
	FirstLevel Level = 1
	// SecondLevel adds shared bodies, deletions that a queue commits itself,
	// detours around a cut between two nodes, and promise counts that reveal an old copy of a member.
	SecondLevel Level = 2
	// LatestLevel is the highest that this build knows.
	LatestLevel = SecondLevel
)

// Level returns the cluster's, as far as this node has heard.
func (m *Mesh) Level() Level { return Level(m.level.Load()) }

// RaiseLevel ends the connections to nodes that do not know the level. The others
// hear of it ahead of any frame that is sent because of it.
func (m *Mesh) RaiseLevel(to Level) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if to <= m.Level() {
		return
	}
	m.level.Store(uint32(to))
	for id, p := range m.peers {
		if p.up != nil && id != m.member.Self {
			m.tellLevel(p.up)
		}
	}
}

// tellLevel needs m.mu, which keeps other frames from getting ahead.
func (m *Mesh) tellLevel(c *peerConn) {
	switch level := m.Level(); {
	case c.knows < level:
		c.end()
	case level > FirstLevel:
		c.add(frame{kind: LevelFrame, parts: [][]byte{{byte(level)}}, size: 1})
	}
}

// Knows returns the highest level that a node has named in the greeting of its
// present peer connection, or 0 while it is down.
func (m *Mesh) Knows(id NodeID) Level {
	if c := m.connTo(id); c != nil {
		return c.knows
	}
	return 0
}

// checkLevel refuses a node whose build is too old for the cluster.
func (m *Mesh) checkLevel(knows Level) error {
	if level := m.Level(); max(knows, FirstLevel) < level {
		return fmt.Errorf("the cluster is at level %d, which a node of an earlier release does not know: upgrade that node", level)
	}
	return nil
}
