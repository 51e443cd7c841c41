package index

import (
	"slices"
	"strings"

	"github.com/blevesearch/snowballstem"
	"github.com/blevesearch/snowballstem/danish"
	"github.com/blevesearch/snowballstem/dutch"
	"github.com/blevesearch/snowballstem/english"
	"github.com/blevesearch/snowballstem/finnish"
	"github.com/blevesearch/snowballstem/french"
	"github.com/blevesearch/snowballstem/german"
	"github.com/blevesearch/snowballstem/hungarian"
	"github.com/blevesearch/snowballstem/italian"
	"github.com/blevesearch/snowballstem/norwegian"
	"github.com/blevesearch/snowballstem/portuguese"
	"github.com/blevesearch/snowballstem/romanian"
	"github.com/blevesearch/snowballstem/russian"
	"github.com/blevesearch/snowballstem/spanish"
	"github.com/blevesearch/snowballstem/swedish"
	"github.com/blevesearch/snowballstem/turkish"

	"github.com/postern/postern/archive/internal/database"
)

// language is a Snowball stemmer with the language's function words, in folded form.
type language struct {
	name    string
	stemmer func(*snowballstem.Env) bool
	// markers are stop words that are rare in the other languages, and so identify this one.
	markers, otherStopWords []string
}

func newLanguage(name string, stemmer func(*snowballstem.Env) bool, markers, otherStopWords string) language {
	split := func(words string) []string { return strings.Fields(string(Fold(nil, words, nil))) }
	return language{name, stemmer, split(markers), split(otherStopWords)}
}

// languages starts with English, which is always enabled and so has no markers.
var languages = []language{
	newLanguage("english", english.Stem, "", `a about all am an and any are as at be been but by can could did do does for from had has have he her his how i
		if in into is it its me my no not of on or our s she should so some t than that the their them then there these they this those to us was we were
		what when where which who whom whose why will with would you your`),
	newLanguage("danish", danish.Stem, "og ikke hvad af noget nogle efter blev meget", "at de den der det en er et har hvem hvor hvordan hvorfor jeg med på til vi"),
	newLanguage("dutch", dutch.Stem, "het een niet ik zijn voor ook maar heeft", "dat de en hoe met op te van waar waarom wanneer wat wie"),
	newLanguage("finnish", finnish.Stem, "että mutta ovat tämä myös kanssa olen mikä", "ei ja kuka miksi milloin missä miten oli on se"),
	newLanguage("french", french.Stem, "les est pas une pour avec dans nous sont", "au ce comment de des du en et il je l la le où pourquoi quand que quel quelle qui un"),
	newLanguage("german", german.Stem, "und ist nicht ich wir auch eine sind wird", "das dem den der die ein es für im mit von wann warum wer wie wo zu"),
	newLanguage("hungarian", hungarian.Stem, "hogy egy csak vagy volt már még nincs", "az és hol hogyan ki mi miért mikor nem van"),
	newLanguage("italian", italian.Stem, "che sono della anche questo gli perché abbiamo", "chi come con cosa di dove e il la le non per quando un una"),
	newLanguage("norwegian", norwegian.Stem, "og ikke hva noe noen etter ble mye", "av de den det en er et har hvem hvor hvordan hvorfor jeg med på til vi"),
	newLanguage("portuguese", portuguese.Stem, "não uma você são também isso foi muito", "com como da de em o onde os para por qual quando que quem um"),
	newLanguage("romanian", romanian.Stem, "și pentru sunt acest fost foarte când", "care ce cine cu cum de este la nu pe un unde"),
	newLanguage("russian", russian.Stem, "не что на это как мы для уже или", "а был в где за и из к когда кто ли о по почему с у я"),
	newLanguage("spanish", spanish.Stem, "el los las pero hay muy también tiene cuando", "como con cuál de del dónde en es la para por que quién se un una y"),
	newLanguage("swedish", swedish.Stem, "och inte att jag är från också varför", "av de den det en ett för har hur med när på som till vad var vem vi"),
	newLanguage("turkish", turkish.Stem, "bir için değil çok daha olarak gibi", "bu da de ile kim mi nasıl ne neden nerede ve"),
}

// A channel uses a language if it contains minMarkers distinct markers, and at least one word in
// wordsPerMarker is a marker.
const minMarkers, wordsPerMarker = 3, 200

// languageSet has one bit for each index in languages.
type languageSet uint32

func (set languageSet) listEnabled() (enabled []*language) {
	for i := range languages {
		if i == 0 || set&(1<<i) != 0 {
			enabled = append(enabled, &languages[i])
		}
	}
	return enabled
}

func (l *language) stemWord(word string) string {
	env := snowballstem.NewEnv(word)
	l.stemmer(env)
	if stem := env.Current(); isASCII(stem) {
		return stem
	}
	return string(Fold(nil, env.Current(), nil))
}

func (set languageSet) isStopWord(term []byte) bool {
	return slices.ContainsFunc(set.listEnabled(), func(l *language) bool {
		return slices.Contains(l.markers, string(term)) || slices.Contains(l.otherStopWords, string(term))
	})
}

// detectLanguages returns the languages of each channel. A search uses those of the readable channels
// only, so that private text cannot change a public result.
func (x *Index) detectLanguages(d *database.Conn) []languageSet {
	sets := make([]languageSet, len(x.docCounts))
	for i, l := range languages {
		occurrences, distinct, lastMarker := make([]int, len(sets)), make([]int, len(sets)), make([]string, len(sets))
		for _, marker := range l.markers {
			for _, g := range x.segments {
				from, to := g.findTerms([]byte(marker), false)
				g.readPostings(d, from, to, func(entries []byte) {
					for ; len(entries) >= 4; entries = entries[4:] {
						if doc := int(littleEndian.Uint32(entries) >> 16); doc < len(g.channels) {
							channel := g.channels[doc]
							if occurrences[channel]++; lastMarker[channel] != marker {
								lastMarker[channel] = marker
								distinct[channel]++
							}
						}
					}
				})
			}
		}
		for channel := range sets {
			if distinct[channel] >= minMarkers && occurrences[channel]*wordsPerMarker >= x.wordCounts[channel] {
				sets[channel] |= 1 << i
			}
		}
	}
	return sets
}

func (v *Reader) getLanguages() (set languageSet) {
	for channel, ok := range v.Readable {
		if ok {
			set |= v.channelLanguages[channel]
		}
	}
	return set
}

// ListLanguages returns the names of the languages that a search by v stems.
func (v *Reader) ListLanguages() (names []string) {
	for _, l := range v.getLanguages().listEnabled() {
		names = append(names, l.name)
	}
	return names
}
