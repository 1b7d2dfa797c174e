//! Which device stands behind each of Slurm's indexes.
//!
//! Indexes are used only here, and only against the whole node's list. From then on a device is
//! its handle, and is known by its UUID or PCI address.

use steptally_core::gpu_allocation::{GpuAllocation, GpuSlot};

use crate::source::Listed;

/// For each slot, its place in `listed`, or why it has none.
pub fn choose(allocation: &GpuAllocation, listed: &[Listed]) -> Vec<Result<usize, String>> {
    let by_files = by_files(allocation, listed);
    let place = |(position, slot): (usize, &GpuSlot)| {
        let index = slot.index as usize;
        let place = match &slot.uuid {
            Some(uuid) => listed.iter().position(|it| is_named(it, uuid)),
            // We are confined to them too, or they are all that the node has.
            None if listed.len() == allocation.slots.len() => Some(position),
            None if by_files.iter().any(Option::is_some) => by_files.get(index).copied().flatten(),
            None => (index < listed.len()).then_some(index),
        };
        let failure = |it: &Listed| it.as_ref().err().cloned();
        match place {
            Some(place) => failure(&listed[place]).map_or(Ok(place), Err),
            None => Err(listed.iter().find_map(failure).unwrap_or_else(|| {
                let name = slot.uuid.clone().unwrap_or_else(|| format!("GPU {index}"));
                format!(
                    "Slurm's {name} is not among the {} that the driver shows",
                    listed.len()
                )
            })),
        }
    };
    allocation.slots.iter().enumerate().map(place).collect()
}

fn is_named(listed: &Listed, name: &str) -> bool {
    let names = listed.iter().flat_map(|it| [&it.device.uuid, &it.alias]);
    names.flatten().any(|it| it.eq_ignore_ascii_case(name))
}

/// The place of each of the node's device files. A GPU's file comes once for each of its slices.
fn by_files(allocation: &GpuAllocation, listed: &[Listed]) -> Vec<Option<usize>> {
    let mut places = Vec::new();
    for number in &allocation.file_numbers {
        let has_it = |place: &usize| {
            let is_free = !places.contains(&Some(*place));
            is_free
                && listed[*place]
                    .iter()
                    .any(|it| it.file_numbers.contains(number))
        };
        places.push((0..listed.len()).find(has_it));
    }
    if allocation.is_detected {
        // With a device missing, the order of the others is not known.
        match places.contains(&None) {
            true => places.clear(),
            false => places.sort_unstable(),
        }
    }
    places
}

#[cfg(test)]
mod tests {
    use steptally_core::record::GpuDevice;

    use super::*;
    use crate::source::{Candidate, RawReading, Source};

    struct Unread;

    impl Source for Unread {
        fn read(&mut self, _: u64) -> Result<RawReading, String> {
            unreachable!()
        }

        fn energy_joules(&mut self) -> Option<f64> {
            unreachable!()
        }
    }

    /// A node whose devices have these minor numbers, in the order of their PCI addresses.
    fn node(minors: &[u32]) -> Vec<Listed> {
        let device = |(place, minor): (usize, &u32)| {
            Ok(Candidate {
                device: GpuDevice {
                    uuid: Some(format!("GPU-{place}")),
                    ..GpuDevice::default()
                },
                alias: None,
                file_numbers: vec![*minor],
                source: Box::new(Unread),
            })
        };
        minors.iter().enumerate().map(device).collect()
    }

    fn given(index: u32, file_numbers: &[u32]) -> GpuAllocation {
        GpuAllocation {
            slots: vec![GpuSlot { index, uuid: None }],
            file_numbers: file_numbers.into(),
            ..GpuAllocation::default()
        }
    }

    #[test]
    fn a_confined_step_has_its_device_file_and_any_other_the_device_in_that_place() {
        let listed = node(&[2, 3, 0, 1]);
        assert_eq!(choose(&given(1, &[]), &listed), [Ok(1)]);
        assert_eq!(choose(&given(1, &[0, 1, 2, 3]), &listed), [Ok(3)]);
        assert_eq!(choose(&given(0, &[1, 2]), &listed), [Ok(3)]);
        let detected = GpuAllocation {
            is_detected: true,
            ..given(0, &[1, 2])
        };
        assert_eq!(choose(&detected, &listed), [Ok(0)]);
    }

    #[test]
    fn slices_of_one_gpu_are_told_apart() {
        assert_eq!(choose(&given(2, &[0, 1, 1]), &node(&[1, 1, 0])), [Ok(1)]);
        let mut named = given(0, &[]);
        named.slots[0].uuid = Some("GPU-2".into());
        assert_eq!(choose(&named, &node(&[1, 1, 0])), [Ok(2)]);
    }

    #[test]
    fn the_only_device_that_shows_is_the_steps_whatever_its_index() {
        assert_eq!(choose(&given(5, &[]), &node(&[7])), [Ok(0)]);
    }

    #[test]
    fn a_lost_or_missing_device_is_never_replaced_by_its_neighbour() {
        let mut listed = node(&[0, 1, 2]);
        listed[1] = Err("lost".into());
        for files in [&[][..], &[0, 1, 2]] {
            assert_eq!(choose(&given(1, files), &listed), [Err("lost".into())]);
            assert_eq!(choose(&given(2, files), &listed), [Ok(2)]);
        }
        assert!(choose(&given(2, &[]), &node(&[0, 1]))[0].is_err());
    }
}
