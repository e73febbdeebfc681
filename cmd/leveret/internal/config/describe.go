package config

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
)

// fileFlag is the flag that names the configuration.
const fileFlag = "config"

// Flag describes a flag.
type Flag struct {
	// Usage has a word in back quotes that stands for the value.
	Name, Usage string
	// IsSwitch is set if it needs no value.
	IsSwitch bool
}

// Flags returns all that Inputs.Flags can hold.
func Flags() []Flag {
	all := []Flag{{Name: fileFlag, Usage: "read `FILE`, in the syntax of rabbitmq.conf, and the conf.d beside it [$" + variableOf(fileFlag) + "]"}}
	for _, s := range newSettings().table {
		if s.name != "" && !s.secret {
			usage := fmt.Sprintf("%s (default: %s) [$%s]", s.usage, cmp.Or(s.show(), "none"), variableOf(s.name))
			all = append(all, Flag{s.name, usage, s.isSwitch})
		}
	}
	return all
}

// Print writes each value in force and its source.
func (s *Settings) Print(w io.Writer) error {
	var rows strings.Builder
	rows.WriteString("SETTING\tVALUE\tSOURCE\n")
	for _, setting := range s.table {
		shown := setting.show()
		if setting.secret && shown != "" {
			shown = "(hidden)"
		}
		fmt.Fprintf(&rows, "%s\t%s\t%s\n", setting.label(), printable(cmp.Or(shown, "-")), cmp.Or(setting.source, "default"))
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, rows.String()); err != nil {
		return err
	}
	return table.Flush()
}

// printable quotes text that could move a terminal's cursor, or hides a character.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
