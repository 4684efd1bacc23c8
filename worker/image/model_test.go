package image

import (
	"archive/tar"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
)

// model is an image's files with no overlay: each path, and the rest of its word in a [listing].
type model map[string]string

// remove takes away all that lies beneath a directory, which is "" or ends in a slash.
func (m model) remove(dir string) {
	maps.DeleteFunc(m, func(name, _ string) bool { return strings.HasPrefix(name, dir) })
}

// apply reports whether a layer can have the entry.
func (m model) apply(i item) bool {
	dir, name := path.Split(i.Name)
	for parent := path.Dir(i.Name); parent != "."; parent = path.Dir(parent) {
		if kind, ok := m[parent]; ok && kind != "/" {
			return false
		}
	}
	kind := map[byte]string{tar.TypeDir: "/", tar.TypeReg: "=" + i.text, tar.TypeSymlink: ">" + i.Linkname, tar.TypeLink: m[i.Linkname]}[i.Typeflag]
	if i.Typeflag == tar.TypeLink && (kind == "" || kind == "/" || strings.HasPrefix(i.Linkname, i.Name+"/")) {
		return false
	}
	for parent := path.Dir(i.Name); parent != "."; parent = path.Dir(parent) {
		m[parent] = "/"
	}
	hidden, whiteout := strings.CutPrefix(name, whiteoutPrefix)
	if name == opaqueMarker {
		m.remove(dir)
	} else if whiteout || kind != "/" {
		delete(m, dir+hidden)
		m.remove(dir + hidden + "/")
	}
	if !whiteout && kind != "" {
		m[i.Name] = kind
	}
	return true
}

func (m model) String() string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(m)) {
		words = append(words, name+m[name])
	}
	return strings.Join(words, " ")
}

// TestRandomLayers compares the kernel's view of the layers with applying them one after another.
func TestRandomLayers(t *testing.T) {
	s, r := open(t, Config{}), newServer(t)
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		name := func() string {
			parts := make([]string, 1+random.IntN(3))
			for i := range parts {
				parts[i] = string(rune('a' + random.IntN(2)))
			}
			return path.Join(parts...)
		}
		want, layers := model{}, make([][]item, 4)
		for l := range layers {
			var choices []item
			for range random.IntN(3) { // first, since they do not concern the layer's own entries
				dir, base := path.Split(name())
				choices = append(choices, file(dir+[]string{opaqueMarker, whiteoutPrefix + base, whiteoutPrefix + base}[random.IntN(3)], ""))
			}
			whiteouts := len(choices)
			for n := range 6 {
				kinds := []item{file(name(), fmt.Sprint(l, n)), dir(name()), symlink(name(), "/a"), hardlink(name(), name()), special(tar.TypeChar, name(), "")}
				choices = append(choices, kinds[random.IntN(len(kinds))])
			}
			// Inner ones follow outer ones, whose effect on directories that the layer has already made is not defined.
			slices.SortStableFunc(choices[:whiteouts], func(a, b item) int { return strings.Count(a.Name, "/") - strings.Count(b.Name, "/") })
			layers[l] = slices.DeleteFunc(choices, func(i item) bool { return !want.apply(i) })
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			expectFiles(t, get(t, s, r.push(fmt.Sprint("app:", seed), imageOf(layers...))), want.String())
		})
	}
}
