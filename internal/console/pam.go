//go:build pam

package console

import (
	"errors"
	"runtime"

	"github.com/msteinert/pam/v2"

	"github.com/postern/postern/internal/endpoint"
)

// pamConfigDir, if set, holds the services in place of the system's directory.
var pamConfigDir string

func init() { endpoint.CheckPassword = askPAM }

func askPAM(service, user, password string) (err error) {
	runtime.LockOSThread() // modules may keep state by thread
	defer runtime.UnlockOSThread()
	asked := false
	converse := pam.ConversationFunc(func(style pam.Style, _ string) (string, error) {
		switch {
		case style == pam.TextInfo || style == pam.ErrorMsg:
			return "", nil
		case style == pam.PromptEchoOff && !asked:
			asked = true
			return password, nil
		}
		return "", errors.New("the service asks for more than a password")
	})
	var t *pam.Transaction
	if pamConfigDir == "" {
		t, err = pam.Start(service, user, converse)
	} else {
		t, err = pam.StartConfDir(service, user, converse, pamConfigDir)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.End()) }()
	if err = t.Authenticate(pam.DisallowNullAuthtok); err != nil {
		return err
	}
	if !asked { // as "su" does for root: it would let anyone in
		return errors.New("the service did not ask for the password; name one that does, such as login")
	}
	return t.AcctMgmt(pam.DisallowNullAuthtok)
}
