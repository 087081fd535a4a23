package web

import "strings"

const maxKeyBytes = 255

// parseKey returns the one key that a header's lines name. Proxies and clients
// join repeated lines with commas, so each line may be a list.
func parseKey(lines []string) (key string, ok bool) {
	for _, rest := range lines {
		for more := true; more; {
			var item string
			if item, rest, more = nextKey(rest); item == "" || key != "" && item != key {
				return "", false
			}
			key = item
		}
	}
	return key, key != "" && len(key) <= maxKeyBytes
}

// nextKey reads a bare key, or a string as RFC 9651 quotes it. A malformed one
// is returned as empty.
func nextKey(list string) (key, rest string, more bool) {
	list = trimSpace(list)
	if !strings.HasPrefix(list, `"`) {
		key, rest, more = strings.Cut(list, ", ")
		return trimSpace(key), rest, more
	}
	var unquoted []byte
	for i := 1; i < len(list); i++ {
		switch list[i] {
		case '"':
			if rest, more = strings.CutPrefix(trimSpace(list[i+1:]), ","); !more && rest != "" {
				return "", "", false
			}
			return string(unquoted), rest, more
		case '\\':
			if i++; i == len(list) || list[i] != '"' && list[i] != '\\' {
				return "", "", false
			}
		}
		unquoted = append(unquoted, list[i])
	}
	return "", "", false
}

func trimSpace(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	for s != "" && (s[len(s)-1] == ' ' || s[len(s)-1] == '\t') {
		s = s[:len(s)-1]
	}
	return s
}
