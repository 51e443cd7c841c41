package bearer

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParseTokenRequiresTheBearerScheme(t *testing.T) {
	for value, expected := range map[string]string{"Bearer a": "a", "bearer  a ": "a", "a": "", "Basic a": "", "Bearer": "", "Bearera": "", "": ""} {
		assert.Equal(t, expected, ParseToken(http.Header{"Authorization": {value}}), value)
	}
}
