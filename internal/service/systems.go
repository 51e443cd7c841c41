package service

import (
	"fmt"
	"html"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
)

func (s *Service) formatDescription() string { return strings.TrimSpace("Postern " + s.Label) }

func (s *Service) planSystemd() (plan, error) {
	config, err := os.UserConfigDir()
	if strings.ContainsAny(s.Program, `"'\`) || strings.HasSuffix(s.Dir, `\`) {
		err = fmt.Errorf("systemd cannot run %s in %s; move it to a path without quotes or backslashes", s.Program, s.Dir)
	}
	plain := strings.NewReplacer("%", "%%").Replace
	quote := func(word string) string {
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(plain(word)) + `"`
	}
	command := quote(s.Program)
	for _, arg := range s.Args {
		command += " " + quote(strings.ReplaceAll(arg, "$", "$$"))
	}
	unit := s.Name() + ".service"
	ctl := func(args ...string) []string { return append([]string{"systemctl", "--user"}, args...) }
	// KillMode=mixed leaves it to Postern to end its agent, after the turns under way.
	return plan{file: filepath.Join(config, "systemd", "user", unit), text: fmt.Appendf(nil, `[Unit]
Description=%s
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=%s
WorkingDirectory=%s
Environment=%s
Restart=on-failure
RestartSec=10
KillMode=mixed

[Install]
WantedBy=default.target
`, plain(strings.ReplaceAll(s.formatDescription(), `\`, "/")), command, plain(s.Dir), quote("PATH="+s.Path)),
		install: [][]string{ctl("daemon-reload"), ctl("enable", unit)}, remove: [][]string{ctl("disable", unit)},
		start: [][]string{ctl("start", unit)}, stop: [][]string{ctl("stop", unit)},
		state: ctl("show", "--property=SubState", unit), running: "SubState=running"}, err
}

func (s *Service) planLaunchd() (plan, error) {
	userHome, err := os.UserHomeDir()
	x := html.EscapeString
	var command string
	for _, word := range append([]string{s.Program}, s.Args...) {
		command += "<string>" + x(word) + "</string>"
	}
	file, domain := filepath.Join(userHome, "Library", "LaunchAgents", s.Name()+".plist"), fmt.Sprint("gui/", os.Getuid())
	return plan{file: file, text: fmt.Appendf(nil, `<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0"><dict>
<key>Label</key><string>%s</string>
<key>ProgramArguments</key><array>%s</array>
<key>WorkingDirectory</key><string>%s</string>
<key>EnvironmentVariables</key><dict><key>PATH</key><string>%s</string></dict>
<key>RunAtLoad</key><true/>
<key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
<key>StandardErrorPath</key><string>%s</string>
</dict></plist>
`, s.Name(), command, x(s.Dir), x(s.Path), x(filepath.Join(s.Home, LogFile))),
		start: [][]string{{"launchctl", "bootstrap", domain, file}}, stop: [][]string{{"launchctl", "bootout", domain + "/" + s.Name()}},
		state: []string{"launchctl", "print", domain + "/" + s.Name()}, running: "state = running"}, err
}

// planScheduledTask is a scheduled task, since a Windows service would run the agent as the
// system or need the user's password. "postern service run" gives it a log.
func (s *Service) planScheduledTask() (plan, error) {
	me, err := user.Current()
	if err != nil {
		return plan{}, err
	}
	x := html.EscapeString
	homeArg := regexp.MustCompile(`(\\+)$`).ReplaceAllString(s.Home, "$1$1") // one before a quote would escape it
	text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(fmt.Appendf(nil, `<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
<RegistrationInfo><Description>%s</Description></RegistrationInfo>
<Triggers><LogonTrigger><UserId>%s</UserId></LogonTrigger></Triggers>
<Principals><Principal id="Author"><UserId>%[2]s</UserId><LogonType>InteractiveToken</LogonType><RunLevel>LeastPrivilege</RunLevel></Principal></Principals>
<Settings>
<DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries><StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
<ExecutionTimeLimit>PT0S</ExecutionTimeLimit><RestartOnFailure><Interval>PT1M</Interval><Count>255</Count></RestartOnFailure>
</Settings>
<Actions Context="Author"><Exec><Command>%s</Command><Arguments>service run --home "%s"</Arguments><WorkingDirectory>%s</WorkingDirectory></Exec></Actions>
</Task>
`, x(s.formatDescription()), x(me.Username), x(s.Program), x(homeArg), x(s.Dir)))
	file := filepath.Join(s.Home, "service.xml")
	tasks := func(action string, args ...string) [][]string {
		return [][]string{append([]string{"schtasks", action, "/TN", s.Name()}, args...)}
	}
	// schtasks prints the state in the user's language.
	return plan{file: file, text: text, install: tasks("/Create", "/XML", file), remove: tasks("/Delete", "/F"), start: tasks("/Run"), stop: tasks("/End"),
		state: []string{"powershell", "-NoProfile", "-Command", "(Get-ScheduledTask -TaskName " + s.Name() + ").State"}, running: "Running"}, err
}
