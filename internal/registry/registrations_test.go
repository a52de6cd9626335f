package registry

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPatchesGiveTheListAndTheSizeThatAFreshOneHas(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, ids := range []int{2 * FewInstances, 1500} {
		var (
			list  Registrations
			model []Registration
		)
		for step := range 400 {
			var (
				set     []Registration
				removed []string
			)
			for range random.IntN(2 + ids/50) {
				set = append(set, Registration{
					ID: fmt.Sprint(random.IntN(ids)), Job: fmt.Sprint("job-", random.IntN(2)), Address: []string{"10.0.0.1", "db.example"}[random.IntN(2)],
					Tags: []string{"a", "b.c", "d=e", "f", "g"}[random.IntN(5):],
				})
				removed = append(removed, fmt.Sprint(random.IntN(ids)))
			}
			slices.SortStableFunc(set, byID)
			model = append(slices.DeleteFunc(model, func(r Registration) bool {
				_, isSet := slices.BinarySearchFunc(set, r, byID)
				return isSet || slices.Contains(removed, r.ID)
			}), set...)
			slices.SortStableFunc(model, byID)

			before, fresh := list, RegistrationsOf(model...)
			if list = list.Patch(set, removed); step%10 == 0 {
				list = before.Replace(model)
			}
			if !slices.EqualFunc(list.Slice(), model, Registration.Equal) || !list.Equal(fresh) || list.size() != fresh.size() {
				t.Fatalf("step %d: %d registrations of size %d, want %d of size %d", step, list.Len(), list.size(), len(model), fresh.size())
			}
			if same := slices.EqualFunc(before.Slice(), model, Registration.Equal); list.Equal(before) != same {
				t.Fatalf("step %d: Equal is not %t", step, same)
			}
		}
	}
}

func TestReadingAServiceAgainKeepsWhatHasNotChanged(t *testing.T) {
	read := make([]Registration, 1000)
	for i := range read {
		read[i].ID = fmt.Sprintf("%04d", i)
	}
	before := RegistrationsOf(read...)
	read[500].Port++
	if differences := slices.Collect(before.Replace(read).Diff(before)); len(differences) != 1 || differences[0].Was.Port != 0 || differences[0].Is.Port != 1 {
		t.Errorf("the differences are %+v", differences)
	}
}
