package amqp

import "fmt"

// namedProperty pairs a property with RabbitMQ's name for it in JSON and in traces.
type namedProperty struct {
	name  string
	flag  PropertyFlags
	field any
}

func (p *Properties) named() []namedProperty {
	return []namedProperty{
		{"content_type", HasContentType, &p.ContentType},
		{"content_encoding", HasContentEncoding, &p.ContentEncoding},
		{"headers", HasHeaders, &p.Headers},
		{"delivery_mode", HasDeliveryMode, &p.DeliveryMode},
		{"priority", HasPriority, &p.Priority},
		{"correlation_id", HasCorrelationID, &p.CorrelationID},
		{"reply_to", HasReplyTo, &p.ReplyTo},
		{"expiration", HasExpiration, &p.Expiration},
		{"message_id", HasMessageID, &p.MessageID},
		{"timestamp", HasTimestamp, &p.Timestamp},
		{"type", HasType, &p.Type},
		{"user_id", HasUserID, &p.UserID},
		{"app_id", HasAppID, &p.AppID},
		{"cluster_id", HasClusterID, &p.ClusterID},
	}
}

// get returns a copy of the property as a field value.
func (n namedProperty) get() any {
	switch field := n.field.(type) {
	case *[]byte:
		return string(*field)
	case *RawTable:
		return decodeTable(*field)
	case *uint8:
		return int32(*field)
	case *uint64:
		return int64(*field)
	}
	return nil
}

func (n namedProperty) set(value any) error {
	number, isInteger := Integer(value)
	switch field := n.field.(type) {
	case *[]byte:
		text, isText := value.(string)
		if !isText || len(text) > MaxShortString {
			return n.mustBe("a string of up to 255 bytes")
		}
		*field = []byte(text)
	case *RawTable:
		table, isTable := value.(Table)
		if !isTable {
			return n.mustBe("a table")
		}
		*field = table.Append(nil)
	case *uint8:
		if !isInteger || number < 0 || number > 255 {
			return n.mustBe("an integer from 0 to 255")
		}
		*field = uint8(number)
	case *uint64:
		if !isInteger || number < 0 {
			return n.mustBe("an integer of 0 or more")
		}
		*field = uint64(number)
	}
	return nil
}

func (n namedProperty) mustBe(wanted string) error {
	return fmt.Errorf("the property %s must be %s", n.name, wanted)
}

// Table returns a copy of the properties that are present, under names such
// as content_type. p must have been checked.
func (p *Properties) Table() Table {
	t := Table{}
	for _, property := range p.named() {
		if p.Present&property.flag != 0 {
			t = append(t, Field{property.name, property.get()})
		}
	}
	return t
}

// Set gives a value to the property that [Properties.Table] calls name, and
// returns its flag. It ignores an unknown name.
func (p *Properties) Set(name string, value any) (PropertyFlags, error) {
	for _, property := range p.named() {
		if property.name != name {
			continue
		}
		if err := property.set(value); err != nil {
			return 0, err
		}
		p.Present |= property.flag
		return property.flag, nil
	}
	return 0, nil
}

// PropertiesFromTable undoes [Properties.Table], and ignores unknown names.
func PropertiesFromTable(t Table) (p Properties, err error) {
	for _, property := range p.named() {
		value, _ := t.Get(property.name)
		if value == nil {
			continue
		}
		if err := property.set(value); err != nil {
			return Properties{}, err
		}
		p.Present |= property.flag
	}
	return p, nil
}
