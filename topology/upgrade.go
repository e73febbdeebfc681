package topology

import "github.com/leveret/leveret/vhost"

// What the first release stored has one other meaning: deduplication with no
// size is a window of 128 keys. That is written into it before the new meaning starts.

// firstWindowCommands returns the migration of each vhost.
func (t *Topology) firstWindowCommands() (commands []Command) {
	for _, v := range t.VHosts() {
		commands = append(commands, InVHost{v.Name(), vhost.StateFirstWindows{}})
	}
	return commands
}

// StateFirstWindows is for a cluster, just before its level rises.
func (t *Topology) StateFirstWindows() *Applied {
	commands := t.firstWindowCommands()
	return t.applyReplicated(func(out *outcome) error { return t.applyEach(out, commands) })
}

// upgradeSingleNode runs before any queue starts, and so before the format can rise. What it stores, the first release can read.
func (t *Topology) upgradeSingleNode() error {
	if !t.asFirstRelease() {
		return nil
	}
	for _, command := range t.firstWindowCommands() {
		if _, err := t.Do("", command); err != nil {
			return err
		}
	}
	t.upgraded = true
	return nil
}

// asFirstRelease is vhost.Env.AsFirstRelease. It needs a command's turn, unless the topology is being opened.
func (t *Topology) asFirstRelease() bool {
	return !t.upgraded && t.options.IsOfFirstRelease != nil && t.options.IsOfFirstRelease()
}
