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
		{"content_type", HasContentType, &p.ContentType}, {"content_encoding", HasContentEncoding, &p.ContentEncoding},
		{"headers", HasHeaders, &p.Headers}, {"delivery_mode", HasDeliveryMode, &p.DeliveryMode},
		{"priority", HasPriority, &p.Priority}, {"correlation_id", HasCorrelationID, &p.CorrelationID},
		{"reply_to", HasReplyTo, &p.ReplyTo}, {"expiration", HasExpiration, &p.Expiration},
		{"message_id", HasMessageID, &p.MessageID}, {"timestamp", HasTimestamp, &p.Timestamp}, {"type", HasType, &p.Type},
		{"user_id", HasUserID, &p.UserID}, {"app_id", HasAppID, &p.AppID}, {"cluster_id", HasClusterID, &p.ClusterID},
	}
}

// Table returns a copy of the properties that are present, under names such
// as content_type. p must have been checked.
func (p *Properties) Table() Table {
	t := Table{}
	for _, property := range p.named() {
		if p.Present&property.flag == 0 {
			continue
		}
		f := Field{Name: property.name}
		switch field := property.field.(type) {
		case *[]byte:
			f.Value = string(*field)
		case *RawTable:
			f.Value = decodeTable(*field)
		case *uint8:
			f.Value = int32(*field)
		case *uint64:
			f.Value = int64(*field)
		}
		t = append(t, f)
	}
	return t
}

// PropertiesFromTable undoes [Properties.Table], and ignores unknown names.
func PropertiesFromTable(t Table) (p Properties, err error) {
	for _, property := range p.named() {
		value, _ := t.Get(property.name)
		if value == nil {
			continue
		}
		n, isInteger := Integer(value)
		ok, wanted := false, ""
		switch field := property.field.(type) {
		case *[]byte:
			text, isText := value.(string)
			*field, ok, wanted = []byte(text), isText && len(text) <= MaxShortString, "a string of up to 255 bytes"
		case *RawTable:
			table, isTable := value.(Table)
			*field, ok, wanted = table.Append(nil), isTable, "a table"
		case *uint8:
			*field, ok, wanted = uint8(n), isInteger && n >= 0 && n <= 255, "an integer from 0 to 255"
		case *uint64:
			*field, ok, wanted = uint64(n), isInteger && n >= 0, "an integer of 0 or more"
		}
		if !ok {
			return Properties{}, fmt.Errorf("the property %s must be %s", property.name, wanted)
		}
		p.Present |= property.flag
	}
	return p, nil
}
