package planner

import (
	"cmp"
	"fmt"
	"slices"
)

// checkNodes names only the first worker that is too small, since most are alike.
func (s *Sizing) checkNodes(found *findings, nodes []*Node) {
	slices.SortFunc(nodes, func(a, b *Node) int { return cmp.Compare(a.Address, b.Address) })
	fmt.Fprintln(found, "\nWORKER\tSTORE\tHOST MEMORY, WITH THE STORE")
	stores := s.stores()
	var first error
	for _, node := range nodes {
		store := stores[node]
		certain, passes, advice := s.onHost(node.ranks, store)
		fmt.Fprintf(found, "%s\t%s\t%s\n", node.Address, sizeOf(store, node.Store), sizeOf(certain+passes, node.Memory))
		switch {
		case first != nil:
		case node.Store > 0 && store > node.Store:
			first = fmt.Errorf("the store on %s is too small: it has %s, and must hold about %s of weights; raise --store-size%s", node.Address, size(node.Store), size(store), s.fewerVersions())
		case node.Memory > 0 && certain > node.Memory:
			first = fmt.Errorf("the worker %s has %s of memory, and its models and store need at least %s; %s", node.Address, size(node.Memory), size(certain), advice)
		}
	}
	found.errs = append(found.errs, first)
}

func (s *Sizing) fewerVersions() string {
	if versions := s.Plan.WeightVersions(); versions > 1 {
		return fmt.Sprintf(", or keep fewer than %d versions: max_staleness adds some, and an evaluation one", versions)
	}
	return ""
}

// stores returns the bytes of weights that each node's store must hold: its ranks' parts of an export, or all if a model there takes it.
func (s *Sizing) stores() map[*Node]int64 {
	stores := make(map[*Node]int64)
	for _, trainer := range s.Plan.Models {
		takers := where(s.Ranks, func(r Rank) bool { return r.Model.WeightsFrom == trainer.Name && !r.Model.OwnChannel })
		if len(takers) == 0 {
			continue
		}
		f, exporters, held := s.Footprints[trainer.Name], s.ranksOf(trainer.Name), make(map[*Node]int64)
		exporters = exporters[:min(max(f.Exporters, 1), len(exporters))]
		for _, r := range exporters {
			held[r.Node] += f.Exported / int64(len(exporters))
		}
		for _, r := range takers {
			held[r.Node] = f.Exported
		}
		for node, bytes := range held {
			stores[node] += bytes * s.Plan.WeightVersions()
		}
	}
	return stores
}

// onHost returns what a node's memory must hold, what passes on its CPUs may add, and how to shrink the largest part.
func (s *Sizing) onHost(ranks []Rank, store int64) (certain, passes int64, advice string) {
	most, byModel := store, make(map[*Model]int64)
	certain, advice = store, "use larger nodes"+s.fewerVersions()
	for _, r := range ranks {
		f, own, helps := s.Footprints[r.Model.Name], int64(0), ""
		switch {
		case len(r.GPUs) == 0:
			own, helps = certainNeeds(f).total(), "give "+r.Model.Name+" resources.gpus, or a smaller model"
			passes += f.Activations.Bytes + f.Cache.Bytes
		case slices.ContainsFunc(ranks, r.takesTurnsWith):
			own, helps = f.Offloaded, "give "+r.Model.Name+" GPUs of its own in place of colocate, or spread it over more nodes"
		}
		certain += own
		if byModel[r.Model] += own; byModel[r.Model] > most {
			most, advice = byModel[r.Model], helps
		}
	}
	return certain, passes, advice
}

// checkDisk counts one checkpoint more than are kept, since the oldest goes only once the newest is whole.
func (s *Sizing) checkDisk(found *findings) {
	var saved, older int64
	for _, model := range s.Plan.Models {
		if f := s.Footprints[model.Name]; model.Trains {
			saved, older = saved+f.Saved, older+f.Exported*s.Plan.MaxStaleness
		}
	}
	if saved == 0 || s.Plan.OnlyEvaluates() {
		return
	}
	each, most, certain := saved+older, int64(max(s.Plan.Checkpoint.Keep, 1))+1, int64(1)
	if s.Plan.Best.Metric != "" {
		most++
	}
	if every := int64(s.Plan.Checkpoint.EverySteps); every > 0 && !s.Resumes {
		certain = min(int64(max(s.Plan.Checkpoint.Keep, 1))+1, (s.Plan.Steps+every-1)/every)
	}
	fmt.Fprintf(found, "\ndisk: %s for a checkpoint, and up to %s for %d at once\n", size(each), sizeOf(each*most, s.FreeDisk), most)
	if s.FreeDisk > 0 && saved*certain > s.FreeDisk {
		advice := "choose another --out"
		if certain > 2 {
			advice += ", or lower checkpoint.keep"
		}
		found.errs = append(found.errs, fmt.Errorf("the run folder has %s free, and its checkpoints take at least %s (%d × %s); %s", size(s.FreeDisk), size(saved*certain), certain, size(saved), advice))
	}
}
