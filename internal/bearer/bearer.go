// Package bearer parses the Authorization header of RFC 6750.
package bearer

import (
	"net/http"
	"strings"
)

// ParseToken returns the Bearer token in header. It returns "" if there is no
// Authorization header or if that has another scheme. The scheme is case-insensitive.
func ParseToken(header http.Header) string {
	scheme, token, _ := strings.Cut(header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
