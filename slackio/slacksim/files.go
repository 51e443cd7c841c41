package slacksim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const maxFileBytes = 1 << 30

// A File is a shared file. URL is its url_private.
type File struct {
	ID, Name, Type, URL string
	Data                []byte
	// Transcript is that of a voice clip.
	Transcript string
}

type upload struct {
	File
	length    int
	completed bool
	share     *Message
}

func (f File) toWire() object {
	wire := object{
		"id": f.ID, "name": f.Name, "title": f.Name, "mimetype": f.Type, "size": len(f.Data),
		"mode": "hosted", "url_private": f.URL, "url_private_download": strings.Replace(f.URL, f.ID+"/", f.ID+"/download/", 1),
	}
	if f.Transcript != "" {
		wire["subtype"], wire["mimetype"] = "slack_audio", "audio/mp4"
		wire["transcription"] = object{"status": "complete", "preview": object{"content": f.Transcript, "has_more": false}}
	}
	return wire
}

func (s *Server) newFile(name string) *upload {
	id := s.newID("F")
	s.files[id] = &upload{File: File{ID: id, Name: name, URL: s.base + "/files-pri/" + id + "/" + url.PathEscape(name)}}
	return s.files[id]
}

func (u *upload) setContent(data []byte) {
	u.Data = data
	u.Type, _, _ = strings.Cut(http.DetectContentType(data), ";")
}

func (s *Server) addFile(name string, data []byte) *upload {
	u := s.newFile(name)
	u.setContent(data)
	u.completed = true
	return u
}

func (s *Server) filesGetUploadURL(r *request) (any, string) {
	length, _ := strconv.Atoi(r.getArg("length"))
	if r.getArg("filename") == "" || length <= 0 || length > maxFileBytes {
		return nil, "invalid_arguments"
	}
	u := s.newFile(r.getArg("filename"))
	u.length = length
	return object{"ok": true, "file_id": u.ID, "upload_url": s.base + "/upload/" + u.ID}, ""
}

// serveUpload takes a file's bytes, bare or as the first part of a form.
func (s *Server) serveUpload(w http.ResponseWriter, r *http.Request) {
	body := io.Reader(r.Body)
	if form, err := r.MultipartReader(); err == nil {
		if body, err = form.NextPart(); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
	}
	data, err := io.ReadAll(io.LimitReader(body, maxFileBytes))
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.files[r.PathValue("id")]
	if err != nil || u == nil || u.completed || len(data) != u.length {
		http.Error(w, "no upload of this length is open", http.StatusBadRequest)
		return
	}
	u.setContent(data)
	_, _ = fmt.Fprintf(w, "OK - %d", len(data))
}

func (s *Server) filesComplete(r *request) (any, string) {
	var named []struct{ ID string }
	if json.Unmarshal([]byte(r.getArg("files")), &named) != nil || len(named) == 0 {
		return nil, "invalid_arguments"
	}
	m := &Message{User: BotUser, Subtype: "file_share", Thread: r.getArg("thread_ts"), Text: r.getArg("initial_comment")}
	var files []object
	for _, n := range named {
		u := s.files[n.ID]
		if u == nil || u.completed || u.Data == nil {
			return nil, "file_not_found"
		}
		m.Files, files = append(m.Files, u.File), append(files, u.toWire())
	}
	if id := cmp.Or(r.getArg("channel_id"), r.getArg("channels")); id != "" {
		c, errorName := s.findWritableChannel(id)
		if errorName != "" {
			return nil, errorName
		}
		if s.cfg.ShareDelay > 0 {
			s.scheduleAfter(s.cfg.ShareDelay, func() { s.publishMessage(c, m, r.fault) })
		} else {
			s.publishMessage(c, m, r.fault)
		}
	}
	for _, n := range named {
		s.files[n.ID].completed, s.files[n.ID].share = true, m
	}
	return object{"ok": true, "files": files}, ""
}

func (s *Server) filesInfo(r *request) (any, string) {
	u := s.files[r.getArg("file")]
	if u == nil || !u.completed {
		return nil, "file_not_found"
	}
	file, shares := u.toWire(), object{}
	if m := u.share; m != nil && m.TS != "" {
		visibility := "private"
		if kind, _ := s.channels[m.Channel].getType(); kind == "channel" {
			visibility = "public"
		}
		shares[visibility] = object{m.Channel: []object{{"ts": m.TS, "thread_ts": m.Thread}}}
	}
	file["shares"] = shares
	return object{"ok": true, "file": file}, ""
}

// serveDownload responds to an unauthorized caller with a sign-in page and status 200, as Slack
// does.
func (s *Server) serveDownload(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	allowed := r.Header.Get("Authorization") == "Bearer "+BotToken && !s.revoked && slices.Contains(s.scopes, "files:read")
	var file File
	if u := s.files[r.PathValue("id")]; u != nil && u.completed {
		file = u.File
	}
	s.mu.Unlock()
	switch {
	case !allowed:
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = io.WriteString(w, "<!DOCTYPE html><html><head><title>Slack</title></head><body>Sign in to your workspace</body></html>")
	case file.ID == "":
		http.NotFound(w, r)
	case file.Type == "application/pdf" && !strings.HasPrefix(r.PathValue("name"), "download/"):
		// Slack redirects to a signed URL on slack-files.com. This host name is reserved, and never resolves.
		http.Redirect(w, r, "https://slack-files.invalid/files-pri-safe/"+file.ID+"?c=signature", http.StatusFound)
	default:
		w.Header().Set("Content-Type", file.Type)
		_, _ = w.Write(file.Data)
	}
}
