package tablejson

import (
	"encoding/json"
	"errors"
	"strings"
)

// Tags are a user's or a vhost's, and nil if none are given. Before RabbitMQ 3.9
// they were one string with commas.
type Tags []string

// UnmarshalJSON implements json.Unmarshaler.
func (t *Tags) UnmarshalJSON(text []byte) error {
	var list []string
	var joined string
	if json.Unmarshal(text, &joined) == nil {
		list = strings.Split(joined, ",")
	} else if json.Unmarshal(text, &list) != nil {
		return errors.New("tags must be a list of strings, or one string with commas")
	}
	*t = Tags{}
	for _, tag := range list {
		tag = strings.TrimSpace(tag)
		if tag != "" {
			*t = append(*t, tag)
		}
	}
	return nil
}
