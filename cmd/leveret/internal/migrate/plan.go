package migrate

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// maxRefusals bounds the rehearsals, each of which finds one.
const maxRefusals = 1000

// plan is the definitions that a run is to import, which the target has rehearsed.
type plan struct {
	definitions
	ledger ledger
	// earlier counts the entries that another run has imported, and changed
	// are those of them that differ at the source by now.
	earlier int
	changed []*entry
	refused []string
	// keptLogin is the target's login, if importing it would lock this run out.
	keptLogin *entry
	// login is the target's once the import is done.
	login *url.Userinfo
	// Changes and Notices are the target's.
	Changes, Notices []string
	// losses has a sentence for each of the target's queues that would lose messages, or expire.
	losses []string
}

// importAnswer is what the target says of an import, or of its rehearsal.
type importAnswer struct {
	Changes, Notices []string
	Effects          []struct {
		VHost string
		Loss  struct {
			Total  int
			Queues []struct{ Name, Summary string }
		}
	} `json:"policy_effects"`
}

func (a *importAnswer) losses() (sentences []string) {
	for _, e := range a.Effects {
		for _, q := range e.Loss.Queues {
			sentences = append(sentences, fmt.Sprintf("%s: %s", place{e.VHost, q.Name}, q.Summary))
		}
		if unlisted := e.Loss.Total - len(e.Loss.Queues); unlisted > 0 {
			sentences = append(sentences, fmt.Sprintf("%s in vhost %q", count(unlisted, "more queue"), e.VHost))
		}
	}
	return sentences
}

// meetTarget also tries the source's password, which an earlier run may have given the same user.
func (m *migration) meetTarget() (target overview, err error) {
	err = m.To.Get(remote.API("overview"), &target)
	if remote.Status(err) == http.StatusUnauthorized && m.To.Login().Username() == m.From.Login().Username() {
		other := m.To.As(m.From.Login())
		if other.Get(remote.API("overview"), &target) == nil {
			m.To = other
			err = nil
		}
	}
	if err != nil {
		return target, explainLogin(m.To, err)
	}
	if target.Product != leveret {
		return target, fmt.Errorf("%s is not Leveret; docs/migrating.md has the way back to RabbitMQ", m.To.Where)
	}
	var id string
	if err := globalParameter(m.To, clusterID, &id); err != nil {
		return target, explainLogin(m.To, err)
	}
	if id == m.source.id {
		return target, errors.New("it is the source itself, or a copy of its data folder")
	}
	return target, nil
}

// plan leaves out what an earlier run has imported, unless again is set.
func (m *migration) plan(all definitions, again bool) (*plan, error) {
	var note ledgerNote
	if err := globalParameter(m.To, m.noteName(), &note); err != nil {
		return nil, fmt.Errorf("cannot read what an earlier run has imported: %w", err)
	}
	p := &plan{definitions: definitions{all.versions, map[string][]*entry{}}, ledger: note.ledger(), login: m.To.Login()}
	for _, s := range sections {
		for _, e := range all.sections[s.name] {
			content, imported := p.ledger[e.id]
			if imported && !again {
				p.earlier++
				if content != e.content {
					p.changed = append(p.changed, e)
				}
				continue
			}
			if s.name == "users" && p.login != nil && e.text("name") == p.login.Username() {
				login := loginFor(e, p.login, m.From.Login())
				if login == nil {
					p.keptLogin = e
					continue
				}
				p.login = login
			}
			p.sections[s.name] = append(p.sections[s.name], e)
		}
	}
	return p, m.rehearse(p)
}

// loginFor returns an administrator's login for the user as the source has it, or nil if no known password gives one.
func loginFor(user *entry, known ...*url.Userinfo) *url.Userinfo {
	// The tags are a list, or in an older export one string with commas.
	tags := strings.FieldsFunc(canonical(user.fields["tags"]), func(r rune) bool { return strings.ContainsRune(`[]", `, r) })
	if !slices.Contains(tags, auth.Administrator) {
		return nil
	}
	algorithm, _ := auth.ParseAlgorithm(user.text("hashing_algorithm"))
	hash, _ := base64.StdEncoding.DecodeString(user.text("password_hash"))
	stored := auth.Password{Algorithm: algorithm, Hash: string(hash)}
	for _, login := range known {
		password, _ := login.Password()
		if stored.Matches(password) {
			return url.UserPassword(user.text("name"), password)
		}
	}
	return nil
}

// faultyEntry is how an import's error starts.
var faultyEntry = regexp.MustCompile(`(?s)^(\w+)\[(\d+)\], (.*)`)

// rehearse takes out what the target refuses, as an import is all or nothing.
func (m *migration) rehearse(p *plan) error {
	for range maxRefusals {
		p.leaveOut(m.refused)
		err := m.post(p, "dry_run")
		if err == nil {
			return nil
		}
		fault := faultyEntry.FindStringSubmatch(err.Error())
		if fault == nil || remote.Status(err) != http.StatusBadRequest {
			return fmt.Errorf("the target cannot import the definitions: %w", explainLogin(m.To, err))
		}
		entries, reason := p.sections[fault[1]], fault[3]
		index, _ := strconv.Atoi(fault[2])
		if index >= len(entries) { // the ledger's note, which comes last
			return fmt.Errorf("the target cannot note the migration: %w", err)
		}
		m.refused[entries[index].id] = reason
	}
	return fmt.Errorf("the target refuses more than %d definitions, such as the %s", maxRefusals, p.refused[0])
}

// leaveOut relies on each section coming after those that it needs.
func (p *plan) leaveOut(refused map[entryID]string) {
	if len(refused) == 0 {
		return
	}
	isRefused := func(id entryID) bool { return refused[id] != "" }
	for _, s := range sections {
		var kept []*entry
		for _, e := range p.sections[s.name] {
			if !isRefused(e.id) && slices.ContainsFunc(e.needs(), isRefused) {
				refused[e.id] = e.String() + ": it needs something that is refused"
			}
			if isRefused(e.id) {
				p.refused = append(p.refused, refused[e.id])
			} else {
				kept = append(kept, e)
			}
		}
		p.sections[s.name] = kept
	}
}

func (p *plan) size() (entries int) {
	for _, list := range p.sections {
		entries += len(list)
	}
	return entries
}

// post sends the plan with its ledger. mode is dry_run or report.
func (m *migration) post(p *plan, mode string) error {
	if p.size() == 0 {
		return nil
	}
	file := maps.Clone(p.versions)
	imported := maps.Clone(p.ledger)
	lists := map[string][]any{}
	for name, entries := range p.sections {
		for _, e := range entries {
			lists[name] = append(lists[name], e.fields)
			imported[e.id] = e.content
		}
	}
	lists["global_parameters"] = append(lists["global_parameters"], map[string]any{"name": m.noteName(), "value": imported.note(m.source.Cluster)})
	for name, list := range lists {
		file[name] = list
	}
	var answer importAnswer
	err := m.To.Do(http.MethodPost, remote.API("definitions").With(mode, "true").With("pause_links", "true"), file, &answer)
	p.Changes = slices.DeleteFunc(answer.Changes, func(change string) bool { return strings.Contains(change, m.noteName()) })
	p.Notices = answer.Notices
	p.losses = answer.losses()
	return err
}

func (m *migration) importDefinitions(p *plan) error {
	if len(p.losses) > 0 && !m.EvenWithLoss {
		return fmt.Errorf("nothing was imported, as the source's policies would remove what the target has, such as in queue %s "+
			"Narrow those policies, or add --even-with-loss", p.losses[0])
	}
	if err := m.post(p, "report"); err != nil {
		return fmt.Errorf("the import of the definitions failed, and no message has moved: %w", err)
	}
	if p.size() > 0 {
		m.To = m.To.As(p.login)
		m.out.line("Imported the definitions: %s.", count(len(p.Changes), "change"))
	}
	return nil
}
