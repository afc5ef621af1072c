use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft::ErrorKind;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(u64),
    Text { text: String },
    Tree(Tree),
    Host { host: std::net::IpAddr },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "shape")]
enum Tagged {
    Circle { radius: f64 },
    Point,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Tree {
    Leaf,
    Twig(Option<Option<u8>>, Option<()>),
    Fork { branches: Vec<Tree> },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Settings {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    limit: Option<u32>,
    #[serde(flatten)]
    rest: BTreeMap<String, Untagged>,
}

fn survives<T: Serialize + DeserializeOwned + PartialEq + Debug>(world: &weft::Comm, object: T) -> weft::Result<()> {
    let send = world.start_send_object(&object, 0, 0)?;
    assert_eq!(world.receive_object::<T>(0, 0)?.0, object);
    send.wait().map(drop)
}

#[test]
fn every_shape_of_serde_type_arrives_equal() {
    weft::threads(1, |world| {
        survives(world, ())?;
        survives(world, (u128::MAX, i128::MIN, f64::INFINITY, 'é', String::new(), Vec::<u8>::new()))?;
        survives(world, BTreeMap::from([((1, 2), vec![0.1f32]), ((3, 4), vec![])]))?;
        survives(world, vec![Tagged::Circle { radius: 0.1 }, Tagged::Point])?;
        let twigs = [None, Some(None), Some(Some(0))].map(|it| Tree::Twig(it, Some(())));
        survives(world, Tree::Fork { branches: vec![Tree::Leaf, Tree::Fork { branches: twigs.into() }] })?;
        let rest = || [("a".into(), Untagged::Number(1)), ("b".into(), Untagged::Text { text: "x".into() })].into();
        survives(world, [None, Some(3)].map(|limit| Settings { limit, rest: rest() }))?;
        survives(world, [Untagged::Tree(Tree::Leaf), Untagged::Tree(Tree::Twig(Some(None), None))])?;
        survives(
            world,
            (Untagged::Host { host: [127, 0, 0, 1].into() }, std::ffi::CString::new("a".repeat(300)).unwrap()),
        )?;
        survives(world, serde_json::json!({ "mesh": [1, -2, 2.5, null, { "fine": true }] }))?;
        survives(world, (std::net::IpAddr::from([127, 0, 0, 1]), std::time::Duration::MAX, 0..5, Ok::<u8, String>(1)))
    })
    .unwrap();
}

#[test]
fn a_message_of_another_type_is_an_error() {
    weft::threads(1, |world| {
        world.send_object("text", 0, 0)?;
        world.send::<u8>(&[], 0, 0)?;
        // An object's bytes, cut short at every length, and with random ones behind that.
        let twig = Tree::Fork { branches: vec![Tree::Twig(Some(Some(1)), None)] };
        let (bytes, mut rng) = (world.start_send_object(&twig, None, 0)?.wait()?.0, fastrand::Rng::with_seed(1));
        for round in 0..300 {
            let noise = (0..round / bytes.len() * 3).map(|_| rng.u8(..30));
            world.send(&Vec::from_iter(bytes[..round % bytes.len()].iter().copied().chain(noise)), 0, 0)?;
        }
        for _ in 0..302 {
            let error = world.receive_object::<Tree>(0, 0).unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidData && error.to_string().starts_with("rank 0: receive_object:"));
        }
        assert_eq!(world.receive_object::<u8>(None, 0).unwrap_err().kind(), ErrorKind::InvalidArgument);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_rank_that_has_no_object_to_give_leaves_nobody_waiting() {
    use std::os::unix::ffi::OsStrExt;
    weft::threads(2, |world| {
        // Serde refuses a path that is not UTF-8.
        let path = std::path::PathBuf::from(std::ffi::OsStr::from_bytes([&b"\xff"[..], b"fine"][world.rank()]));
        assert_eq!(world.allgather_object(&path).unwrap_err().kind(), ErrorKind::InvalidData);
        assert_eq!(world.broadcast_object(Some(path), 0).unwrap_err().kind(), ErrorKind::InvalidData);
        let error = world.broadcast_object(None::<String>, 0).unwrap_err().to_string();
        assert!(error.contains(["must pass an object", "rank 0 sent no object"][world.rank()]), "{error}");
        world.barrier()
    })
    .unwrap();
}
