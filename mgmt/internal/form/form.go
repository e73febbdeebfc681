// Package form reads the bodies of requests as leniently as RabbitMQ does,
// whose own web pages send numbers and booleans as strings.
package form

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Decode reads a whole JSON body, which may be empty.
func Decode(body io.Reader, into any) error { return decode(body, into, json.Unmarshal) }

// DecodeKnown is Decode where a field that is ignored could do harm, and so is an error.
// So is a null, which is what a script sends for a value that it failed to find.
func DecodeKnown(body io.Reader, into any) error { return decode(body, into, unmarshalKnown) }

func unmarshalKnown(text []byte, into any) error {
	var whole any
	if err := json.Unmarshal(text, &whole); err != nil { // a Decoder stops after one value
		return err
	}
	if err := refuseNull("it", whole); err != nil {
		return err
	}
	strict := json.NewDecoder(bytes.NewReader(text))
	strict.DisallowUnknownFields()
	return strict.Decode(into)
}

func refuseNull(name string, value any) error {
	if value == nil {
		return fmt.Errorf("%.40s cannot be null", name)
	}
	fields, _ := value.(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if err := refuseNull(name, fields[name]); err != nil {
			return err
		}
	}
	return nil
}

func decode(body io.Reader, into any, unmarshal func([]byte, any) error) error {
	text, err := io.ReadAll(body)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("the body is over the limit of %d bytes", tooLarge.Limit)
	}
	if err != nil {
		return fmt.Errorf("cannot read the body: %w", err)
	}
	if len(bytes.TrimSpace(text)) > 0 {
		err = unmarshal(text, into)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return errors.New("the body must be a JSON object")
		}
		return fmt.Errorf("the field %s cannot be a JSON %s", wrong.Field, wrong.Value)
	}
	if err != nil {
		return fmt.Errorf("the body is not the JSON that this route takes: %w", err)
	}
	return nil
}

// Missing is the error for a body that lacks one of some fields.
func Missing(fields string) error { return fmt.Errorf("the body must have %s", fields) }

// OnlyParameters refuses any other, for a route where to ignore one, such as ?preview=true, could do harm.
func OnlyParameters(query url.Values, known ...string) error {
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if !slices.Contains(known, name) {
			return fmt.Errorf("the parameter %.40q is not one that this request takes in its URL", name)
		}
	}
	return nil
}

// Number returns a parameter of a query, or usual if it is absent or empty.
func Number(query url.Values, name string, usual, lowest, highest int64) (int64, error) {
	text := query.Get(name)
	if text == "" {
		return usual, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < lowest || n > highest {
		return usual, fmt.Errorf("%s must be a whole number from %d to %d, not %.40q", name, lowest, highest, text)
	}
	return n, nil
}

func unquoted(text []byte) string { return strings.Trim(string(text), `"`) }

// Bool is true or false, in quotes or not.
type Bool bool

// UnmarshalJSON implements json.Unmarshaler.
func (b *Bool) UnmarshalJSON(text []byte) error {
	switch word := unquoted(text); word {
	case "true", "false", "null":
		*b = word == "true"
		return nil
	}
	return fmt.Errorf("true or false is needed, not %.40s", text)
}

// Int is an integer, in quotes or not.
type Int int64

// UnmarshalJSON implements json.Unmarshaler.
func (i *Int) UnmarshalJSON(text []byte) error {
	n, err := strconv.ParseInt(unquoted(text), 10, 64)
	if err != nil && string(text) != "null" {
		return fmt.Errorf("an integer is needed, not %.40s", text)
	}
	*i = Int(n)
	return nil
}
