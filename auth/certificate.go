package auth

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The parts of a certificate that can name its user.
const (
	DistinguishedName      = "distinguished_name"
	CommonName             = "common_name"
	SubjectAlternativeName = "subject_alternative_name"
)

// Identity says which part of a certificate is its user's name.
type Identity struct {
	// From is DistinguishedName if it is empty.
	From string
	// SANType is dns, which is the default, ip, email or uri. SANIndex counts those of that type from 0.
	SANType  string
	SANIndex int
}

const commonNameID = "2.5.4.3"

// attributeNames are RabbitMQ's, as users are named after them. It gives any
// other attribute by its number.
var attributeNames = map[string]string{
	commonNameID: "CN", "2.5.4.4": "SN", "2.5.4.5": "SERIALNUMBER", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST",
	"2.5.4.10": "O", "2.5.4.11": "OU", "2.5.4.12": "TITLE", "2.5.4.42": "GIVENNAME", "2.5.4.43": "INITIALS",
	"2.5.4.44": "GENERATIONQUALIFIER", "2.5.4.65": "PSEUDONYM", "1.2.840.113549.1.9.1": "EMAILADDRESS",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
}

// UserOf returns the name that RabbitMQ would take from c.
func UserOf(c *x509.Certificate, i Identity) (string, error) {
	switch i.From {
	case CommonName:
		var names []string
		for _, attribute := range c.Subject.Names {
			if attribute.Type.String() == commonNameID {
				names = append(names, fmt.Sprint(attribute.Value))
			}
		}
		if len(names) == 0 {
			return "", errors.New("the certificate has no common name")
		}
		return strings.Join(names, ","), nil
	case SubjectAlternativeName:
		kind := cmp.Or(i.SANType, "dns")
		names := map[string][]string{"dns": c.DNSNames, "email": c.EmailAddresses, "ip": texts(c.IPAddresses), "uri": texts(c.URIs)}[kind]
		if i.SANIndex >= len(names) {
			return "", fmt.Errorf("the certificate has no alternative name of type %s at index %d", kind, i.SANIndex)
		}
		return names[i.SANIndex], nil
	case DistinguishedName, "":
		return distinguishedName(c.RawSubject)
	}
	return "", fmt.Errorf("a certificate has no %q", i.From)
}

func texts[T fmt.Stringer](values []T) (all []string) {
	for _, v := range values {
		all = append(all, v.String())
	}
	return all
}

// distinguishedName keeps the certificate's own order, which pkix.Name loses.
func distinguishedName(raw []byte) (string, error) {
	var sequence pkix.RDNSequence
	if _, err := asn1.Unmarshal(raw, &sequence); err != nil {
		return "", fmt.Errorf("the certificate's subject: %w", err)
	}
	var parts []string
	for _, set := range slices.Backward(sequence) {
		var attributes []string
		for _, a := range set {
			id := a.Type.String()
			attributes = append(attributes, cmp.Or(attributeNames[id], id)+"="+escapeAttribute(fmt.Sprint(a.Value)))
		}
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return strings.Join(parts, ","), nil
}

// escapeAttribute follows RFC 4514, and like RabbitMQ gives each byte from "~" up in hex.
func escapeAttribute(value string) string {
	var out []byte
	for i, b := range []byte(value) {
		switch {
		case b < ' ' || b >= '~':
			out = fmt.Appendf(out, `\%02X`, b)
		case strings.IndexByte(`"+,;<>\`, b) >= 0, b == '#' && i == 0, b == ' ' && (i == 0 || i == len(value)-1):
			out = append(out, '\\', b)
		default:
			out = append(out, b)
		}
	}
	return string(out)
}
