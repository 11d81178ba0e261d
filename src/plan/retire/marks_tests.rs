use super::marks;
use super::marks::Marks;
use crate::model::api::names::node;
use crate::model::facts::workload::{MarkPart, Node};

fn all() -> Marks {
    Marks {
        has_surged_pods: false,
        cordon: true,
        keep: false,
        may_be_removed: false,
        exclusion: Some("poolwarden".into()),
        taints: vec![marks::out_of_service()],
    }
}

fn brought_to(mut node: Node, wanted: &Marks) -> Node {
    if let Some(edit) = marks::edit(&node, wanted, MarkPart::All) {
        edit.apply(&mut node);
    }
    assert_eq!(
        marks::edit(&node, wanted, MarkPart::All),
        None,
        "planning again changes nothing"
    );
    node
}

#[test]
fn whatever_a_node_had_before_our_marks_it_has_after_them() {
    for others in 0..16 {
        let mut node = Node {
            cordoned: others & 1 != 0,
            ..Node::default()
        };
        if others & 2 != 0 {
            node.meta
                .labels
                .insert(node::EXCLUDE_FROM_LOAD_BALANCERS.into(), "theirs".into());
        }
        if others & 4 != 0 {
            node.meta
                .annotations
                .insert(node::SCALE_DOWN_DISABLED.into(), "true".into());
        }
        if others & 8 != 0 {
            node.taints.push(marks::out_of_service());
        }
        let marked = brought_to(node.clone(), &all());
        assert!(marked.cordoned && marked.taints.len() == 1 && marked.meta.labels.len() == 1);
        assert_eq!(brought_to(marked, &Marks::default()), node);
    }
}
