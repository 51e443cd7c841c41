package cli

import (
	"context"
	"fmt"

	"github.com/postern/postern"
	"github.com/postern/postern/archive"
	"github.com/postern/postern/internal/home"
	"github.com/postern/postern/internal/threadtools"
)

func openArchive(path string) (*archive.Archive, error) {
	a, err := archive.Open(home.Expand(path), archive.Options{})
	if err != nil {
		return nil, fmt.Errorf(`the "archive" in settings.json: %w`, err)
	}
	return a, nil
}

// newArchiveSearch searches the channels that the caller has authorized, whatever their kind.
func newArchiveSearch(a *archive.Archive) threadtools.SearchFunc {
	return func(ctx context.Context, query string, channels []string, limit int) (found []threadtools.ArchiveMessage, err error) {
		q := archive.Query{Text: query, SeparateQuotes: true, ChannelIDs: append([]string{}, channels...), Audience: archive.Audience{Private: true}}
		for next := new(0); next != nil && len(found) < limit; {
			q.Offset, q.Limit = *next, min(limit-len(found), archive.MaxLimit)
			results, err := a.Search(ctx, q)
			if err != nil {
				return nil, err
			}
			for _, m := range results.Results {
				message := threadtools.ArchiveMessage{Channel: m.Channel.ID, TS: m.TS, User: m.Author.ID, Text: m.Text, Link: m.Permalink,
					Partial: results.Partial, PreviewCount: m.PreviewCount}
				for _, quote := range m.Quotes {
					message.Quotes = append(message.Quotes, postern.Quote{User: quote.AuthorID, Text: quote.Text})
				}
				found = append(found, message)
			}
			next, q.Generation = results.NextOffset, results.Generation
		}
		return found, nil
	}
}
