package api

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// setField applies a form's field to a message. Its name is the JSON's, with dots for nesting, as in
// limits.cpus or env.HOME. An empty value is absent, since a browser sends every field of a form.
func setField(message proto.Message, name, value string) error {
	if !utf8.ValidString(name) || !utf8.ValidString(value) {
		return invalid("the form's field %.60q is not UTF-8", name)
	}
	if err := setPath(message.ProtoReflect(), name, value); err != nil {
		return invalid("the form's field %.60q %v", name, err)
	}
	return nil
}

// setPath sets the field of a message that a form names by a dotted path, such as limits.cpus.
func setPath(message protoreflect.Message, path, value string) error {
	name, rest, nested := strings.Cut(path, ".")
	field := findField(message.Descriptor().Fields(), name)
	switch {
	case field == nil, nested && !field.IsMap() && !isOurs(field):
		return errors.New("is not one of RunJobRequest's; parameters of your own go in args, env.NAME or labels.NAME")
	case isOurs(field) && field.IsList():
		return appendJSON(message, field, nested, value)
	case isOurs(field) && !nested:
		return fmt.Errorf("needs a part, such as %s.%s", name, field.Message().Fields().Get(0).Name())
	case value == "":
	case field.IsMap():
		if !nested {
			rest, value, nested = strings.Cut(value, "=")
			if !nested {
				return errors.New("needs a value such as NAME=VALUE")
			}
		}
		message.Mutable(field).Map().Set(protoreflect.ValueOfString(rest).MapKey(), protoreflect.ValueOfString(value))
	case nested:
		return setPath(message.Mutable(field).Message(), rest, value)
	case field.IsList():
		message.Mutable(field).List().Append(protoreflect.ValueOfString(value))
	case message.Has(field):
		return errors.New("is given twice")
	case field.Kind() == protoreflect.StringKind:
		message.Set(field, protoreflect.ValueOfString(value))
	default:
		text := fmt.Sprintf(`{%q: %s}`, field.Name(), asJSON(field, strings.TrimSpace(value)))
		parsed := message.New().Interface()
		if protojson.Unmarshal([]byte(text), parsed) != nil {
			return fmt.Errorf("cannot be %.60q", value)
		}
		proto.Merge(message.Interface(), parsed)
	}
	return nil
}

// appendJSON adds to a list of messages, whose parts a path could not tell apart.
func appendJSON(message protoreflect.Message, field protoreflect.FieldDescriptor, nested bool, value string) error {
	if value == "" {
		return nil
	}
	list := message.Mutable(field).List()
	element := list.NewElement()
	if nested || protojson.Unmarshal([]byte(value), element.Message().Interface()) != nil {
		return fmt.Errorf("must be just %s, with a %s in JSON as its value", field.Name(), field.Message().Name())
	}
	list.Append(element)
	return nil
}

// isOurs reports whether a field is a message with fields to name, unlike a duration.
func isOurs(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && !field.IsMap() && field.Message().ParentFile() == field.ParentFile()
}

func findField(fields protoreflect.FieldDescriptors, name string) protoreflect.FieldDescriptor {
	for i := range fields.Len() {
		field := fields.Get(i)
		if strings.EqualFold(name, string(field.Name())) || strings.EqualFold(name, field.JSONName()) {
			return field
		}
	}
	return nil
}

// asJSON turns a value as people type it into one that JSON would have for the field.
func asJSON(field protoreflect.FieldDescriptor, value string) string {
	switch {
	case field.Kind() == protoreflect.BoolKind && slices.Contains([]string{"on", "true", "false"}, strings.ToLower(value)):
		return strconv.FormatBool(!strings.EqualFold(value, "false"))
	case field.Kind() == protoreflect.EnumKind:
		prefix := strings.TrimSuffix(string(field.Enum().Values().Get(0).Name()), "UNSPECIFIED")
		value = prefix + strings.TrimPrefix(strings.ToUpper(value), prefix)
	case field.Message() != nil && field.Message().Name() == "Duration":
		if length, err := parseDuration(strings.ToLower(value)); err == nil {
			value = strconv.FormatFloat(length.Seconds(), 'f', 9, 64) + "s"
		}
	}
	return strconv.Quote(value)
}
