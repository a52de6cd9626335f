package rfc2136

import (
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

// maxUnsigned is how many messages in a row a transfer may leave unsigned (RFC 8945, 5.3.1).
const maxUnsigned = 99

var hashes = map[string]func() hash.Hash{
	dns.HmacSHA1: sha1.New, dns.HmacSHA224: sha256.New224, dns.HmacSHA256: sha256.New,
	dns.HmacSHA384: sha512.New384, dns.HmacSHA512: sha512.New,
}

// verifier checks the messages of one reply. The library's own client insists on
// no signature, and cannot let one cover the unsigned messages before it.
type verifier struct {
	key key
	// digest has had the latest MAC, and the unsigned messages since.
	digest           hash.Hash
	signed, unsigned int
}

func newVerifier(k key, requestMAC string) *verifier {
	secret, _ := base64.StdEncoding.DecodeString(k.secret) // parseKey has checked it.
	v := &verifier{key: k, digest: hmac.New(hashes[k.algorithm], secret)}
	v.startFrom(requestMAC)
	return v
}

func (v *verifier) startFrom(mac string) {
	raw, _ := hex.DecodeString(mac) // The library has encoded it.
	v.digest.Reset()
	v.digest.Write(binary.BigEndian.AppendUint16(nil, uint16(len(raw))))
	v.digest.Write(raw)
}

func (v *verifier) check(reply *dns.Msg, wire []byte) error {
	signature, k := reply.IsTsig(), v.key
	switch {
	case signature == nil && (v.signed == 0 || reply.Rcode != dns.RcodeSuccess):
		return fmt.Errorf("the primary answered %s without a signature: check that it has the zone and the key %s", dns.RcodeToString[reply.Rcode], k.name)
	case signature == nil && v.unsigned == maxUnsigned:
		return fmt.Errorf("the primary's transfer has more than %d messages in a row without a signature", maxUnsigned)
	case signature == nil:
		v.unsigned++
		v.digest.Write(wire)
		return nil
	case signature.Error == dns.RcodeBadKey:
		return fmt.Errorf("%w: the primary does not know or allow the key %s with the algorithm %s (BADKEY)", publish.ErrKey, k.name, k.algorithm)
	case signature.Error == dns.RcodeBadTime:
		return fmt.Errorf("%w: our clock and the primary's differ by more than %d s (BADTIME)", publish.ErrKey, fudge)
	case signature.Error != dns.RcodeSuccess:
		return fmt.Errorf("%w: the primary has another secret for the key %s (%s)", publish.ErrKey, k.name, dns.RcodeToString[int(signature.Error)])
	case reply.Rcode == dns.RcodeNotAuth:
		// The library cannot verify such a reply, and nothing is taken from it.
		return errors.New("the primary answered NOTAUTH: check that it has the zone, and lets the key transfer and update it")
	}
	if err := dns.TsigVerifyWithProvider(wire, v, "", v.signed > 0); err != nil {
		return fmt.Errorf("%w: the signature of the primary's reply is not valid: %w", publish.ErrKey, err)
	}
	v.signed, v.unsigned = v.signed+1, 0
	v.startFrom(signature.MAC)
	return nil
}

// Generate implements dns.TsigProvider.
func (v *verifier) Generate(message []byte, _ *dns.TSIG) ([]byte, error) {
	v.digest.Write(message)
	return v.digest.Sum(nil), nil
}

// Verify implements dns.TsigProvider.
func (v *verifier) Verify(message []byte, signature *dns.TSIG) error {
	want, _ := v.Generate(message, signature)
	if got, err := hex.DecodeString(signature.MAC); err != nil || !hmac.Equal(got, want) {
		return dns.ErrSig
	}
	return nil
}
