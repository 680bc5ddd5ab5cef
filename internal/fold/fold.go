// Package fold gives one spelling to texts that a server may take for the same.
package fold

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// Case returns s in lower case, as valid UTF-8. Going through upper case joins
// letters such as ſ and s, which a server that ignores case takes as one.
func Case(s string) string {
	for i := range len(s) {
		if c := s[i]; c >= utf8.RuneSelf || 'A' <= c && c <= 'Z' {
			return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, s)
		}
	}
	return s
}

// Name returns the spelling that s shares with its look-alikes: in NFKC, case-folded, and without
// invisible characters or the accents of Latin, Greek and Cyrillic letters. The marks of other
// scripts tell names apart, and stay. ASCII is only put in lower case. Folding twice changes nothing.
func Name(s string) string {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return foldUnicode(s)
		}
	}
	return strings.ToLower(s)
}

// longestName bounds the work, since one character can decompose into 18.
// It is far more than a key may have. What follows is folded by case alone.
const longestName = 64 << 10

var (
	caseFolder = cases.Fold()
	// unstroked has the accented letters that Unicode does not decompose.
	unstroked = strings.NewReplacer("đ", "d", "ħ", "h", "ł", "l", "ø", "o", "ŧ", "t")
)

func foldUnicode(s string) string {
	var (
		kept       = make([]byte, 0, min(len(s), longestName))
		decomposed []byte
		keepsMarks bool // the last letter is of a script whose marks stay
	)
	for s != "" && len(kept) <= longestName {
		_, size := utf8.DecodeRuneInString(s)
		decomposed = norm.NFKD.AppendString(decomposed[:0], s[:size])
		s = s[size:]
		for _, r := range string(decomposed) {
			switch {
			case r < utf8.RuneSelf:
				keepsMarks = false
			case isAccent(r), isInvisible(r):
				continue
			case !unicode.IsMark(r):
				keepsMarks = unicode.IsLetter(r) && !unicode.In(r, unicode.Latin, unicode.Greek, unicode.Cyrillic)
			case !keepsMarks:
				continue
			}
			kept = utf8.AppendRune(kept, r)
		}
	}
	lower := Case(caseFolder.String(string(kept)))
	return norm.NFC.String(unstroked.Replace(lower)) + Case(s)
}

// isAccent reports whether r is in the block of Combining Diacritical Marks, which no script owns.
func isAccent(r rune) bool { return 0x300 <= r && r <= 0x36f }

func isInvisible(r rune) bool {
	const brailleBlank = 0x2800
	return r == brailleBlank ||
		unicode.In(r, unicode.Cf, unicode.Cc, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}
