package slacktext

import "cmp"

// File is a file of a message. Every field is zero if Slack omits it.
type File struct {
	ID, Name, Title, MIMEType string
	Size                      int64
	// URL and DownloadURL are url_private and url_private_download. They may contain a token.
	URL, DownloadURL string
	// ExternalURL locates a file that Slack does not host.
	ExternalURL string
	// NeedsInfo means that only files.info returns the other fields.
	NeedsInfo bool
	// Unavailable is the reason why the file cannot be read, such as "deleted".
	Unavailable string
	// Preview is the start of a text file, or the body of an email.
	Preview string
	// Transcript is Slack's transcript of a clip. It ends in "…" if Slack sent only its start.
	Transcript string
	// Comment is the initial comment of a file from before 2018.
	Comment string

	isNamedInText bool
}

// String returns the file's visible text, or a placeholder if it has none. It omits the private URLs.
func (f File) String() string {
	title, name := f.Title, f.Name
	if title == name {
		name = ""
	}
	if f.isNamedInText {
		title = ""
		if f.Title == "" {
			name = ""
		}
	}
	text := joinLines(title, name, f.ExternalURL, f.Preview, f.Transcript, f.Comment)
	if f.Unavailable != "" || text == "" && !f.isNamedInText {
		return joinLines("["+joinNonEmpty(": ", joinNonEmpty(" ", "file", f.ID), f.Unavailable)+"]", text)
	}
	return text
}

func (r *renderer) parseFile(o object) File {
	f := File{
		ID: o.getString("id"), Name: o.getString("name"), Title: unescapeEntities(o.getString("title")), MIMEType: o.getString("mimetype"),
		Size: o.getInt("size"), URL: o.getString("url_private"), DownloadURL: o.getString("url_private_download"),
		ExternalURL: o.getString("external_url"), Preview: cmp.Or(o.getString("plain_text"), o.getString("preview_plain_text"), o.getString("preview")),
		Comment: r.renderMarkup(cmp.Or(o.getString("initial_comment"), o.getObject("initial_comment").getString("comment"))),
	}
	transcript := o.getObject("transcription").getObject("preview")
	if f.Transcript = transcript.getString("content"); transcript["has_more"] == true {
		f.Transcript += "…"
	}
	switch access := o.getString("file_access"); {
	case o.getString("mode") == "tombstone" || access == "file_not_found":
		f.Unavailable = "deleted"
	case o.getString("mode") == "hidden_by_limit":
		f.Unavailable = "hidden by the workspace's plan"
	case access == "access_denied":
		f.Unavailable = "access denied"
	default:
		f.NeedsInfo = access == "check_file_info" || f.ID != "" && f.Name == "" && f.URL == ""
	}
	return f
}

func (r *renderer) addFiles(list any) {
	for _, v := range asList(list) {
		if o := asObject(v); o != nil {
			r.addFile(r.parseFile(o))
		}
	}
}

// addFile appends f. Of two files with the same id, it keeps the later if that has a name.
func (r *renderer) addFile(f File) {
	if i, exists := r.fileIDs[f.ID]; exists && f.ID != "" {
		if f.Name != "" {
			r.files[i] = f
		}
		return
	}
	if r.fileIDs == nil {
		r.fileIDs = map[string]int{}
	}
	r.fileIDs[f.ID] = len(r.files)
	r.files = append(r.files, f)
}
