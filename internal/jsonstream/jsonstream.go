// Package jsonstream decodes JSON of any size in bounded memory.
package jsonstream

import (
	"errors"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// NewDecoder returns a decoder that cuts every string to about maxString bytes.
func NewDecoder(source io.Reader, maxString int) *jsontext.Decoder {
	decoder := new(jsontext.Decoder)
	Reset(decoder, source, maxString)
	return decoder
}

// Reset makes a decoder what NewDecoder would return, but keeps its buffers.
func Reset(decoder *jsontext.Decoder, source io.Reader, maxString int) {
	// A cut may split a character, and looking for duplicates would keep every name.
	decoder.Reset(Truncate(source, maxString), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
}

// Elements calls read for each element of an array, which it must consume. Null has none.
func Elements(decoder *jsontext.Decoder, read func() error) error {
	return walk(decoder, jsontext.BeginArray, jsontext.EndArray, read)
}

// Members calls read for each member of an object, whose value it must consume. Null has none.
func Members(decoder *jsontext.Decoder, read func(name string) error) error {
	return walk(decoder, jsontext.BeginObject, jsontext.EndObject, func() error {
		name, err := decoder.ReadToken()
		if err != nil {
			return err
		}
		return read(name.String())
	})
}

// Each decodes the elements of an array one at a time. The pointer is valid only during the call.
func Each[T any](decoder *jsontext.Decoder, use func(*T) error) error {
	var element, zero T
	return Elements(decoder, func() error {
		element = zero
		if err := json.UnmarshalDecode(decoder, &element); err != nil {
			return err
		}
		return use(&element)
	})
}

// End checks that nothing but white space is left.
func End(decoder *jsontext.Decoder) error {
	_, err := decoder.ReadToken()
	switch {
	case err == nil:
		return errors.New("text follows the JSON value")
	case errors.Is(err, io.EOF):
		return nil
	}
	return err
}

func walk(decoder *jsontext.Decoder, begin, end jsontext.Token, read func() error) error {
	first, err := decoder.ReadToken()
	if err != nil || first.Kind() == jsontext.Null.Kind() {
		return err
	}
	if first.Kind() != begin.Kind() {
		return errors.New("a JSON value has the wrong type")
	}
	for decoder.PeekKind() != end.Kind() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err = decoder.ReadToken()
	return err
}
