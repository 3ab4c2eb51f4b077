package backend

import (
	"context"
	"io/fs"
)

// GroupPrefix and a group's name make the group's path in its topic.
const GroupPrefix = "groups/"

// Rights is what chown and chmod have set on one path in a topic. A nil field follows the topic.
type Rights struct {
	UID  *uint32      `json:"uid,omitempty"`
	GID  *uint32      `json:"gid,omitempty"`
	Mode *fs.FileMode `json:"mode,omitempty"`
}

// Over returns the topic's access with the fields that are set in their place.
func (r Rights) Over(topic Access) Access {
	if r.UID != nil {
		topic.UID = *r.UID
	}
	if r.GID != nil {
		topic.GID = *r.GID
	}
	if r.Mode != nil {
		topic.Mode = *r.Mode
	}
	return topic
}

// RightsKeeper is a Topic that can keep Rights. A group's go when the group does.
type RightsKeeper interface {
	Rights(path string) Rights
	// SetRights durably sets the fields that are not nil.
	SetRights(ctx context.Context, path string, change Rights) error
}
