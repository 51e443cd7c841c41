package update

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/testenv"
)

func TestResultKeepsItsStoredFormat(t *testing.T) {
	dir, err := home.Find(t.TempDir())
	require.NoError(t, err)
	testenv.AssertStoredFormat(t, dir.Path("update.json"), `{"version":1,"from":"a","to":"b","state":"failed","error":"e","time":"2027-01-02T00:00:00Z"}`,
		&Result{Version: 1, From: "a", To: "b", State: Failed, Error: "e", Time: time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)}, func() (*Result, error) { return Last(dir) })
}
