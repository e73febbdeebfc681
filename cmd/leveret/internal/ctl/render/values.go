package render

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Both is a value that reads one way in text and another in JSON.
type Both struct {
	Text string
	JSON any
}

// cell writes decoded JSON in the Erlang-like style of rabbitmqctl's columns.
func cell(value any) string {
	switch v := value.(type) {
	case nil:
		return ""
	case string:
		return v
	case Both:
		return v.Text
	case []any:
		return "[" + join(v, ", ", cell) + "]"
	case map[string]any:
		return "#{" + join(keys(v), ", ", func(k string) string { return k + " => " + cell(v[k]) }) + "}"
	}
	return fmt.Sprint(value)
}

// Table presents an object as an AMQP table: [{"key","value"}] in text, and
// [["key","longstr","value"]] in JSON.
func Table(value any) Both {
	table, _ := value.(map[string]any)
	_, triples := typed(table)
	return Both{term(table), triples}
}

// term writes decoded JSON as an Erlang term.
func term(value any) string {
	switch v := value.(type) {
	case nil:
		return "undefined"
	case string:
		return strconv.Quote(v)
	case []any:
		return "[" + join(v, ",", term) + "]"
	case map[string]any:
		return "[" + join(keys(v), ",", func(k string) string { return "{" + term(k) + "," + term(v[k]) + "}" }) + "]"
	}
	return fmt.Sprint(value)
}

// typed returns the AMQP type that RabbitMQ would give a value, and the value with its parts typed too.
func typed(value any) (kind string, encoded any) {
	items := []any{}
	switch v := value.(type) {
	case string:
		return "longstr", v
	case bool:
		return "bool", v
	case json.Number:
		if strings.ContainsAny(v.String(), ".eE") {
			return "double", v
		}
		return "long", v
	case []any:
		for _, item := range v {
			kind, encoded := typed(item)
			items = append(items, []any{kind, encoded})
		}
		return "array", items
	case map[string]any:
		for _, k := range keys(v) {
			kind, encoded := typed(v[k])
			items = append(items, []any{k, kind, encoded})
		}
		return "table", items
	}
	return "void", nil
}

// Pairs presents an object as a list of pairs, with each key put through keyFormat in text.
func Pairs(value any, keyFormat string) Both {
	object, _ := value.(map[string]any)
	pairs := []any{}
	var texts []string
	for _, k := range keys(object) {
		pairs = append(pairs, []any{k, object[k]})
		texts = append(texts, "{"+fmt.Sprintf(keyFormat, k)+", "+cell(object[k])+"}")
	}
	return Both{Text: "[" + strings.Join(texts, ", ") + "]", JSON: pairs}
}

func keys(object map[string]any) []string { return slices.Sorted(maps.Keys(object)) }

func join[T any](items []T, separator string, show func(T) string) string {
	shown := make([]string, len(items))
	for i, item := range items {
		shown[i] = show(item)
	}
	return strings.Join(shown, separator)
}
