//go:build linux

package installtest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"image"
	"image/png"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/coder/acp-go-sdk"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postern/postern/internal/cli"
	"github.com/postern/postern/internal/endpoint"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/testutil/fakeagent"
	"github.com/postern/postern/posterntest"
	"github.com/postern/postern/slackio"
	"github.com/postern/postern/slackio/slacksim"
)

// Main is the tests' TestMain.
func Main(m *testing.M) {
	if filepath.Base(os.Args[0]) != "postern" { // postern may get the agent's command as its arguments
		fakeagent.Main()
	}
	runAsRelease()
	testscript.Main(m, map[string]func(){"postern": func() { os.Exit(cli.Main()) },
		"systemctl": newStub(runSystemctl), "systemd-run": newStub(systemdRun), "journalctl": newStub(runJournalctl)})
}

// Run runs the scripts of a directory. Their PATH holds only $WORK/bin and the stubs, and their
// $WORK holds bot.txt, app.txt and config.txt with the tokens, and icon.png. The agent is opencode.
func Run(t *testing.T, dir string, vars ...string) {
	testscript.Run(t, testscript.Params{Dir: dir, Setup: func(env *testscript.Env) error {
		env.Vars = append(env.Vars, vars...)
		return setUpEnv(env)
	}, Cmds: map[string]func(*testscript.TestScript, bool, []string){
		"slack": runSlackCommand, "ready": waitUntilReady, "home": makeHome, "busy": occupyPort, "program": installRelease, "publish": publishRelease,
		"terminal": startTerminal, "expect": expectOutput, "type": typeLine, "ended": waitForExit,
	}})
}

func setUpEnv(env *testscript.Env) error {
	sim, err := slacksim.Start(slacksim.Config{})
	if err != nil {
		return err
	}
	env.Defer(sim.Close)
	sim.AddChannel(slacksim.Channel{ID: posterntest.Channel, Name: "ops", Members: []string{posterntest.Owner, posterntest.UnknownUser}})
	sim.AddChannel(slacksim.Channel{ID: "C0OUT", Name: "out", WithoutBot: true})
	sim.AddUser(slacksim.User{ID: "U0OUTSIDER", Team: "T0OTHER"})
	var icon bytes.Buffer
	if err := png.Encode(&icon, image.NewGray(image.Rect(0, 0, 512, 512))); err != nil {
		return err
	}
	agent, err := fakeagent.Start(newAgentScript(env.WorkDir, icon.Bytes()))
	if err != nil {
		return err
	}
	env.Defer(func() { go agent.Close() })          // it waits for background commands, which a failed script ends later
	env.Defer(func() { _ = stopUnit(env.WorkDir) }) // most scripts start none
	env.Values["sim"], env.Values["screen"] = sim, new(screen)
	path := func(name string) string { return filepath.Join(env.WorkDir, name) }
	env.Setenv("PATH", path("bin")+":"+filepath.SplitList(env.Getenv("PATH"))[0])
	env.Vars = append(env.Vars, "HOME="+path("user"), "POSTERN_HOME="+path("home"), "SLACK_API_URL="+sim.APIURL(), "GORACE=atexit_sleep_ms=0",
		"POSTERN_SANDBOX=off", "BOT="+slacksim.BotToken, "APP="+slacksim.AppToken)
	err = errors.Join(os.MkdirAll(path("bin"), 0o700), serveReleases(env))
	for name, text := range map[string]string{"bot.txt": slacksim.BotToken + "\n", "app.txt": slacksim.AppToken, "config.txt": slacksim.ConfigToken, "icon.png": icon.String()} {
		err = errors.Join(err, os.WriteFile(path(name), []byte(text), 0o600))
	}
	return errors.Join(err, writeProgram(path("bin/opencode"), "", "#!/bin/sh\nexec "+strings.Join(agent.Command, " ")+"\n"))
}

// newAgentScript echoes, and hangs on "hang". Files in $WORK make it require a sign-in, or provide an icon.
func newAgentScript(work string, icon []byte) fakeagent.Script {
	type object = fakeagent.Object
	flagged := func(name string) bool { _, err := os.Stat(filepath.Join(work, name)); return err == nil }
	return fakeagent.Script{Prompt: func(c *fakeagent.Call) string {
		if c.Say("heard " + c.Text() + ", and more"); c.Text() == "hang" {
			select {
			case <-c.Cancelled:
			case <-c.Gone:
			}
		}
		return ""
	}, Other: func(c *fakeagent.Call) (any, *acp.RequestError) {
		const get = "_amplifier/identity/get"
		switch {
		case c.Method == acp.AgentMethodSessionNew && flagged("signed-out"):
			return nil, acp.NewAuthRequired(nil)
		case c.Method == acp.AgentMethodInitialize && flagged("portrait"):
			return object{"protocolVersion": 1, "_meta": object{"com.microsoft.amplifier.identity": object{"schema": "agent-identity/1", "method": get}}}, nil
		case c.Method == get:
			sum := sha256.Sum256(icon)
			if flagged("wrong-checksum") {
				sum[0]++
			}
			return object{"avatar": object{"kind": "uploaded", "sha256": fmt.Sprintf("%x", sum), "data": icon}}, nil
		}
		return nil, nil
	}}
}

// makeHome writes a working home.
func makeHome(ts *testscript.TestScript, _ bool, _ []string) {
	dir := ts.Getenv("POSTERN_HOME")
	ts.Check(os.MkdirAll(dir, 0o700))
	for name, text := range map[string]string{
		".env":          strings.Join(append(ts.Value("sim").(*slacksim.Server).Env(), "POSTERN_SANDBOX=off", "POSTERN_UPDATE_URL="+ts.Getenv("POSTERN_UPDATE_URL")), "\n") + "\n",
		"access.json":   `{"allowFrom": ["U0OWNER"], "channels": {"C0OPS": {"requireMention": true}}}`,
		"settings.json": `{"shutdownGraceMs": 50, "acp": {"command": ["opencode", "acp"]}}`,
		"release.pub":   publicKey(),
	} {
		ts.Check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
}

// occupyPort takes a port, and writes its number for BUSY in a file.
func occupyPort(ts *testscript.TestScript, _ bool, args []string) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	ts.Check(err)
	ts.Defer(func() { _ = l.Close() })
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.ReplaceAll(ts.ReadFile(args[0]), "BUSY", fmt.Sprint(l.Addr().(*net.TCPAddr).Port))), 0o600))
}

func waitUntil(ts *testscript.TestScript, what string, condition func() bool) {
	for began := time.Now(); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Since(began) > posterntest.WaitTimeout {
			ts.Fatalf("gave up waiting for %s", what)
		}
	}
}

// waitUntilReady waits until the home is connected.
func waitUntilReady(ts *testscript.TestScript, _ bool, _ []string) {
	dir, err := home.Find(ts.Getenv("POSTERN_HOME"))
	ts.Check(err)
	waitUntil(ts, "the home", func() bool { _, err := endpoint.Ready(context.Background(), dir); return err == nil })
}

// runSlackCommand acts as the users and the admin. "show USER" prints their DM, and "await USER PATTERN" waits for the bot there.
func runSlackCommand(ts *testscript.TestScript, _ bool, args []string) {
	sim := ts.Value("sim").(*slacksim.Server)
	readBotMessages := func() (text string) {
		for _, m := range sim.Thread(sim.DM(args[1]), "") {
			if m.FromBot() {
				text += m.Body() + "\n"
			}
		}
		return text
	}
	switch args[0] {
	case "dm":
		sim.Say(sim.DM(args[1]), args[1], args[2])
	case "say":
		sim.Say(posterntest.Channel, args[1], args[2])
	case "show":
		fmt.Fprint(ts.Stdout(), readBotMessages())
	case "await":
		var found []string
		waitUntil(ts, args[2], func() bool {
			found = regexp.MustCompile(args[2]).FindStringSubmatch(readBotMessages())
			return found != nil
		})
		ts.Setenv("FOUND", found[len(found)-1])
	case "app":
		fmt.Fprintf(ts.Stdout(), "%s\nmade: %d\nicon: %t\n", sim.App().Manifest, sim.Calls("apps.manifest.create"), sim.App().Icon != "")
	case "install":
		sim.Install()
	case "scopes":
		sim.SetScopes(args[1:]...)
	case "revoke":
		sim.Revoke()
	case "refuse":
		sim.Inject(args[1], 1, slacksim.Refuse(args[2]))
	case "rival":
		connectSecondClient(ts, sim)
	default:
		ts.Fatalf("unknown: slack %s", args[0])
	}
}

// connectSecondClient is another program on the app token.
func connectSecondClient(ts *testscript.TestScript, sim *slacksim.Server) {
	client, err := slackio.New(slackio.Config{BotToken: slacksim.BotToken, AppToken: slacksim.AppToken, APIURL: sim.APIURL()})
	ts.Check(err)
	ctx, cancel := context.WithCancel(context.Background())
	ts.Defer(cancel)
	_, err = client.Identify(ctx)
	ts.Check(err)
	before := sim.Sockets()
	go func() {
		_ = client.Listen(ctx, func(context.Context, slackio.Event) (any, error) { return nil, nil }) // the wait below shows a failure
	}()
	waitUntil(ts, "the rival's socket", func() bool { return sim.Sockets() > before })
}
