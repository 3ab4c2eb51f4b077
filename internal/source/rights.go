package source

import (
	"context"
	"io/fs"
)

// GroupPrefix and a group's name make the group's path in its topic.
const GroupPrefix = "groups/"

// Permissions is what chown and chmod have set on one path in a topic. A nil field follows the topic.
type Permissions struct {
	UID  *uint32      `json:"uid,omitempty"`
	GID  *uint32      `json:"gid,omitempty"`
	Mode *fs.FileMode `json:"mode,omitempty"`
}

// Over returns the topic's access with the fields that are set in their place.
func (r Permissions) Over(topic Access) Access {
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

// PermissionStore is a Topic that can keep Permissions. A group's go when the group does.
type PermissionStore interface {
	Permissions(path string) Permissions
	// SetPermissions durably sets the fields that are not nil.
	SetPermissions(ctx context.Context, path string, change Permissions) error
}
