package archive

import (
	"bytes"
	"io"
	"strings"

	"topicfs/segment"
)

// A point has a few records of each partition side by side. A reader of a whole topic would take a request for
// each, so extents of up to smallExtentBytes are cut from a page of the point, which is fetched once.
const (
	pageBytes        = segment.BlockBytes / 2
	smallExtentBytes = pageBytes / 8
)

// pageOf reports whether an extent is read from a page.
func pageOf(e extent) (key cacheKey, isPaged bool) {
	number, _ := numberOf(e.Object)
	from := e.Position - e.Position%pageBytes
	key = cacheKey{-number, from, from + pageBytes}
	return key, strings.HasPrefix(e.Object, pointsFolder) && e.Bytes <= smallExtentBytes && e.Position+e.Bytes <= key.to
}

func (a *Archive) openExtent(e extent) (io.ReadCloser, error) {
	key, isPaged := pageOf(e)
	if !isPaged {
		return a.store.Get(a.life, e.Object, e.Position, e.Bytes)
	}
	c := a.cache
	c.mu.Lock()
	page, isNew := c.use(key, 0)
	c.mu.Unlock()
	if isNew {
		var err error
		page.data, err = a.get(a.life, e.Object, key.from, pageBytes)
		c.grow(page, int64(cap(page.data)))
		c.finish(page, err)
	}
	<-page.done
	return io.NopCloser(io.NewSectionReader(bytes.NewReader(page.data), e.Position-key.from, e.Bytes)), page.err
}

// forgetPage is for an extent that has come short or damaged, so that the next try asks the store again.
func (c *cache) forgetPage(e extent) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if key, isPaged := pageOf(e); isPaged && c.entries[key] != nil {
		c.drop(c.entries[key])
	}
}
