// Package form reads the bodies of requests as leniently as RabbitMQ does,
// whose own web pages send numbers and booleans as strings.
package form

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// Decode reads a whole JSON body, which may be empty.
func Decode(body io.Reader, into any) error {
	text, err := io.ReadAll(body)
	if tooLarge := (*http.MaxBytesError)(nil); errors.As(err, &tooLarge) {
		return fmt.Errorf("the body is over the limit of %d bytes", tooLarge.Limit)
	}
	if err == nil && len(bytes.TrimSpace(text)) > 0 {
		err = json.Unmarshal(text, into)
	}
	if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) {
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

// Tags is an array of strings, or one string with commas.
type Tags []string

// UnmarshalJSON implements json.Unmarshaler.
func (t *Tags) UnmarshalJSON(text []byte) error {
	var list []string
	if one := ""; json.Unmarshal(text, &one) == nil {
		list = strings.Split(one, ",")
	} else if json.Unmarshal(text, &list) != nil {
		return errors.New("tags must be a string or an array of strings")
	}
	for _, tag := range list {
		if tag = strings.TrimSpace(tag); tag != "" {
			*t = append(*t, tag)
		}
	}
	return nil
}
