<View>
  <Image name="image" value="$image" maxHeight="70vh" />
  <Choices name="label" toName="image" choice="single" required="true" showInline="true">
    <Choice value="red" />
    <Choice value="green" />
    <Choice value="blue" />
    <Choice value="?" />
  </Choices>
</View>
