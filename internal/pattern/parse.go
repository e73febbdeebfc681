package pattern

import (
	"slices"
	"unicode"

	"github.com/dlclark/regexp2/syntax"
)

// maxWork is above the work for one position of any pattern that Go's parser takes.
const maxWork = 1 << 26

// parse leaves the syntax to regexp2, so that each class, escape and flag means
// what it did when that library did the matching. It shows no tree, so the parts
// are read back from its program for a backtracking machine.
//
// Its syntax and Go's differ in corners, such as \Q. What gets past Compile's
// rule that way and has no bound, like a back-reference, matches nothing.
func parse(pattern string) (*expression, error) {
	tree, err := syntax.Parse(pattern, syntax.RE2)
	if err != nil {
		return nil, err
	}
	code, err := syntax.Write(tree)
	if err != nil {
		return nil, err
	}
	p := parser{code: code, loopEnds: map[int]int{}}
	stop := len(code.Codes) - 1
	for at := 0; at < stop; at = p.after(at) {
		if slices.Contains(loopEndings, p.op(at)) {
			p.loopEnds[code.Codes[at+1]] = at
		}
	}
	p.root = p.sequence(p.after(0), stop) // the first instruction only leads to the stop
	total := work(p.root)
	for _, look := range p.looks {
		total += work(look.body)
	}
	if p.unsupported || total > maxWork {
		return &expression{root: nowhere}, nil
	}
	return &p.expression, nil
}

// work bounds the steps for each position, if repetitions that vary do not nest.
func work(p part) (steps float64) {
	switch p := p.(type) {
	case sequence:
		for _, inner := range p {
			steps += work(inner)
		}
	case choice:
		steps = work(p.first) + work(p.second)
	case repetition:
		if p.more > 1 && varies(p.body) {
			return maxWork + 1
		}
		steps = float64(p.least+min(p.more, 1)) * work(p.body)
	}
	return steps + 1
}

// varies reports whether p has a repetition that may take its body more than one extra time.
func varies(p part) bool {
	switch p := p.(type) {
	case sequence:
		return slices.ContainsFunc(p, varies)
	case choice:
		return varies(p.first) || varies(p.second)
	case repetition:
		return p.more > 1 || varies(p.body)
	}
	return false
}

var loopEndings = []syntax.InstOp{syntax.Branchmark, syntax.Lazybranchmark, syntax.Branchcount, syntax.Lazybranchcount}

type parser struct {
	expression
	code        *syntax.Code
	loopEnds    map[int]int // the instruction that jumps back, by where its loop's body starts
	unsupported bool
}

func (p *parser) op(at int) syntax.InstOp { return syntax.InstOp(p.code.Codes[at]) & syntax.Mask }

// operand counts from 1.
func (p *parser) operand(at, n int) int { return p.code.Codes[at+n] }

// after returns where the next instruction starts.
func (p *parser) after(at int) int {
	switch p.op(at) {
	case syntax.One, syntax.Notone, syntax.Set, syntax.Multi, syntax.Ref, syntax.Testref, syntax.Goto, syntax.Nullcount, syntax.Setcount,
		syntax.Lazybranch, syntax.Branchmark, syntax.Lazybranchmark:
		return at + 2
	case syntax.Onerep, syntax.Notonerep, syntax.Setrep, syntax.Oneloop, syntax.Notoneloop, syntax.Setloop,
		syntax.Onelazy, syntax.Notonelazy, syntax.Setlazy, syntax.Capturemark, syntax.Branchcount, syntax.Lazybranchcount:
		return at + 3
	}
	return at + 1
}

// sequence reads the instructions in [at, end).
func (p *parser) sequence(at, end int) (parts sequence) {
	for at < end && !p.unsupported {
		var next part
		next, at = p.part(at)
		if next != nil {
			parts = append(parts, next)
		}
	}
	return parts
}

// part also returns where it ends. It is nil for an instruction that only captures.
func (p *parser) part(at int) (_ part, end int) {
	end = p.after(at)
	switch op := p.op(at); op {
	case syntax.One, syntax.Notone, syntax.Set:
		return p.character(at), end
	case syntax.Onerep, syntax.Notonerep, syntax.Setrep:
		return repetition{body: p.character(at), least: p.operand(at, 2)}, end
	case syntax.Oneloop, syntax.Notoneloop, syntax.Setloop, syntax.Onelazy, syntax.Notonelazy, syntax.Setlazy:
		return repetition{body: p.character(at), more: p.operand(at, 2)}, end
	case syntax.Multi:
		return p.text(at), end
	case syntax.Lazybranch: // the first alternative ends in a jump over the second
		second := p.operand(at, 1)
		after := p.operand(second-2, 1)
		return choice{p.sequence(end, second-2), p.sequence(second, after)}, after
	case syntax.Setmark, syntax.Setcount, syntax.Nullmark, syntax.Nullcount:
		return p.loop(at)
	case syntax.Capturemark:
		return nil, end
	case syntax.Setjump:
		return p.lookAround(at)
	default:
		holds, known := assertions[op]
		p.unsupported = !known
		return holds, end
	}
}

func (p *parser) character(at int) character {
	operand := p.operand(at, 1)
	switch p.op(at) {
	case syntax.One, syntax.Onerep, syntax.Oneloop, syntax.Onelazy:
		return p.accepting(at, func(r rune) bool { return r == rune(operand) })
	case syntax.Notone, syntax.Notonerep, syntax.Notoneloop, syntax.Notonelazy:
		return p.accepting(at, func(r rune) bool { return r != rune(operand) })
	}
	return p.accepting(at, p.code.Sets[operand].CharIn)
}

// accepting takes the direction and the case from an instruction's flags.
func (p *parser) accepting(at int, accepts func(rune) bool) character {
	c := character{accepts: accepts, leftwards: p.code.Codes[at]&syntax.Rtl != 0}
	if p.code.Codes[at]&syntax.Ci != 0 {
		c.accepts = func(r rune) bool { return accepts(unicode.ToLower(r)) }
	}
	return c
}

func (p *parser) text(at int) (characters sequence) {
	for _, wanted := range p.code.Strings[p.operand(at, 1)] {
		characters = append(characters, p.accepting(at, func(r rune) bool { return r == wanted }))
	}
	if p.code.Codes[at]&syntax.Rtl != 0 {
		slices.Reverse(characters)
	}
	return characters
}

func (p *parser) loop(at int) (_ part, end int) {
	r := repetition{more: unbounded}
	body := p.after(at)
	switch p.op(at) {
	case syntax.Setmark:
		r.least = 1
	case syntax.Setcount:
		r.least = 1 - p.operand(at, 1)
	default:
		body = p.after(body) // past the jump to its end
	}
	ending, isLoop := p.loopEnds[body]
	if !isLoop {
		return nil, body // the mark starts a capture
	}
	if op := p.op(ending); op == syntax.Branchcount || op == syntax.Lazybranchcount {
		r.more = p.operand(ending, 2)
	}
	r.body = p.sequence(body, ending)
	return r, p.after(ending)
}

// lookAround reads Setjump, then Setmark and Getmark or Lazybranch and Backjump around a body, then Forejump.
func (p *parser) lookAround(start int) (_ part, end int) {
	opening := p.after(start)
	closing, at := start, opening
	for depth := 1; p.op(at) != syntax.Forejump || depth > 1; at = p.after(at) {
		switch p.op(at) {
		case syntax.Setjump:
			depth++
		case syntax.Forejump:
			depth--
		}
		closing = at
	}
	negated := p.op(opening) == syntax.Lazybranch && p.op(closing) == syntax.Backjump
	if !negated && !p.isPositiveLook(opening, closing) {
		p.unsupported = true // an atomic group, or a condition
		return nil, at
	}
	body := p.sequence(p.after(opening), closing)
	index := len(p.looks)
	p.looks = append(p.looks, lookAround{body, negated})
	return assertion(func(m *matching, at int) bool { return m.holds[index][at] }), p.after(at)
}

// isPositiveLook is given the instructions around the body. A condition has the
// same ones, but starts with a branch that leads out past them.
func (p *parser) isPositiveLook(opening, closing int) bool {
	if p.op(opening) != syntax.Setmark || p.op(closing) != syntax.Getmark {
		return false
	}
	first := p.after(opening)
	return p.op(first) != syntax.Lazybranch || p.operand(first, 1) <= closing
}

var nowhere = assertion(func(*matching, int) bool { return false })

var assertions = map[syntax.InstOp]assertion{
	syntax.Nothing:     nowhere,
	syntax.Beginning:   atStart,
	syntax.Start:       atStart,
	syntax.End:         atEnd,
	syntax.EndZ:        atEnd,
	syntax.Bol:         func(m *matching, at int) bool { return at == 0 || m.name[at-1] == '\n' },
	syntax.Eol:         func(m *matching, at int) bool { return at == len(m.name) || m.name[at] == '\n' },
	syntax.Boundary:    atBoundary,
	syntax.Nonboundary: func(m *matching, at int) bool { return !atBoundary(m, at) },
}

func atStart(_ *matching, at int) bool { return at == 0 }
func atEnd(m *matching, at int) bool   { return at == len(m.name) }

func atBoundary(m *matching, at int) bool {
	wordBefore := at > 0 && syntax.IsWordChar(m.name[at-1])
	wordAfter := at < len(m.name) && syntax.IsWordChar(m.name[at])
	return wordBefore != wordAfter
}
