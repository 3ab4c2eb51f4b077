package engine

import "topicfs/engine/internal/transfer"

// CopierTo is plumbing for topicfs copy. The destination must be writable, with one partition as its default.
func (e *Engine) CopierTo(dest *Engine) *transfer.Copier {
	return &transfer.Copier{
		Source: e.source, Dest: dest.source, CreateTopic: dest.CreateTopic,
		DestSettings: dest.opts.Settings, Log: e.opts.Log, Now: e.opts.Now,
	}
}
